// A card's HTML. It is parsed where nothing loads, and only what the sanitiser lists becomes an element. A shadow root
// keeps its styles from the page, and the element around that clips it.

import { html } from "htm/preact";
import { createContext, h, render } from "preact";
import { useContext, useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { isSafeLink } from "../../rendering/markdown.js";
import { boxHtml } from "../../rendering/markup-syntax.js";
import { DROPPED, safeAttributes, sanitizeCss, TAGS } from "../../rendering/sanitize.js";
import { markUnreadable } from "../../services/contrast.js";
import { isDark } from "../../stores/appearance.js";

/** @import { ComponentChild } from "preact" */
/** @import { StagePicture } from "../../services/shapes.js" */

export const OUTWARD = { target: "_blank", rel: "noopener noreferrer" };

/** What all the boxes of one message share. */
export const BoxSetting = createContext({ css: "", pictures: /** @type {StagePicture[]} */ ([]) });

// An important rule of the first layer outranks any of the card's style sheets.
const BASE = `@layer base {
  * { box-sizing: border-box; }
  p, ul, ol, pre, table, h1, h2, h3, h4, h5, h6 { margin-block: 0.5em; }
  :first-child { margin-block-start: 0; }
  :last-child { margin-block-end: 0; }
  p:empty { display: none; }
  a { color: var(--accent); }
  q { quotes: none; }
  :host > div > p q { color: var(--speech); }
  :host > div > p > em { color: var(--muted); }
  img, svg { max-width: 100%; }
  img { border-radius: var(--radius); }
  pre { white-space: pre-wrap; }
  code { font: 0.85em var(--code-font); }
  table { border-collapse: collapse; overflow-wrap: normal; }
  th, td { padding: 0.25em 0.6em; text-align: start; }
  hr { border: 0; border-top: 1px solid var(--edge); }
  summary { cursor: pointer; }
  :focus-visible { outline: 2px solid var(--accent) !important; outline-offset: -2px !important; }
  [data-ink="light"] { color: #f0e6d9 !important; }
  [data-ink="dark"] { color: #2c221b !important; }
  @media (prefers-reduced-motion) { *, ::before, ::after { animation-duration: 0s !important; } }
}`;

/** @param {{ source: string }} props */
export function Box({ source }) {
  const { css, pictures } = useContext(BoxSetting);
  const host = useRef(/** @type {HTMLElement | null} */ (null));
  const content = useMemo(() => {
    const template = Object.assign(document.createElement("template"), { innerHTML: boxHtml(source) });
    return template.content.firstElementChild || template.content.textContent?.trim()
      ? children(template.content, pictures)
      : null;
  }, [source, pictures]);
  useLayoutEffect(() => {
    if (!host.current) return;
    const root = host.current.shadowRoot ?? host.current.attachShadow({ mode: "open" });
    const sheet = new CSSStyleSheet();
    sheet.replaceSync(BASE + sanitizeCss(css));
    root.adoptedStyleSheets = [sheet];
    render(h("div", null, content), root);
    markUnreadable(/** @type {Element} */ (root.firstElementChild));
  }, [content, css, isDark.value]);
  return content && html`<div class="box" tabindex="0" dir="auto"><div ref=${host} /></div>`;
}

/** @type {(parent: Node, pictures: StagePicture[]) => ComponentChild[]} */
function children(parent, pictures) {
  return Array.from(parent.childNodes, (node) =>
    node instanceof Element ? element(node, pictures) : node instanceof Text && node.data,
  );
}

/** @type {(node: Element, pictures: StagePicture[]) => ComponentChild} */
function element(node, pictures) {
  const tag = node.localName;
  if (DROPPED.has(tag)) return null;
  if (!TAGS.has(tag)) return children(node, pictures);
  const { checked, open, ...attributes } = safeAttributes(node);
  if (tag === "img") return picture(node.getAttribute("src") ?? "", attributes, pictures);
  if (tag === "input") {
    const type = node.getAttribute("type") ?? ""; // style sheets switch tabs with these two
    return (
      ["checkbox", "radio"].includes(type) && h(tag, { ...attributes, type, defaultChecked: checked !== undefined })
    );
  }
  const href = tag === "a" && node.getAttribute("href");
  const more = href && isSafeLink(href) ? { href, ...OUTWARD } : open !== undefined && { open: true };
  return h(tag, { ...attributes, ...more }, children(node, pictures));
}

/**
 * One of the cast's own assets, by name or by path, or one that is written out. One on the web waits for a click.
 * @type {(address: string, attributes: Record<string, string>, pictures: StagePicture[]) => ComponentChild}
 */
function picture(address, attributes, pictures) {
  const wanted = address.replace(/^embedd?ed:\/\//, "");
  const names = [wanted, wanted.replace(/\.\w+$/, "")];
  const own = wanted && pictures.find(({ name, path }) => path === wanted || names.includes(name));
  const src = own ? own.url : address.startsWith("data:image/") && address;
  if (src) return h("img", { alt: own ? own.name : "", ...attributes, src });
  return isSafeLink(address)
    ? h("a", { href: address, title: address, ...OUTWARD }, attributes.alt || "Image")
    : attributes.alt;
}
