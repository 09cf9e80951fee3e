// Tokens become elements one by one and markup in a message is inert text. Only a scene's boxes are parsed as HTML.

import { html } from "htm/preact";
import { Image } from "lucide";
import { Fragment, h } from "preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { NOTHING_PARSED, parse } from "../../rendering/markdown.js";
import { stylesOf } from "../../rendering/markup-syntax.js";
import { typeset } from "../../services/maths.js";
import { Icon } from "../ui/icon.js";
import { Box, BoxSetting, OUTWARD } from "./box.js";
import { withCitations } from "./citations.js";
import { Code } from "./code.js";

/** @import { ComponentChild } from "preact" */
/** @import { Token } from "../../rendering/markdown.js" */
/** @import { StagePicture } from "../../services/shapes.js" */

// An element that sets its own direction is skipped when its parent's is worked out, so only the outermost does.
const DIRECTED = new Set(["p", "ul", "ol", "blockquote", "h1", "h2", "h3", "h4", "h5", "h6"]);

/**
 * With `pictures`, which are those that it may show, HTML in the text is drawn.
 * @param {{ text: string, growing?: boolean, pictures?: StagePicture[] }} props
 */
export function Markdown({ text, growing = false, pictures }) {
  const parsed = useMemo(() => ({ current: NOTHING_PARSED }), [!pictures]);
  parsed.current = useMemo(() => parse(text, growing, parsed.current, !!pictures), [text, growing, parsed]);
  const { blocks } = parsed.current;
  const boxes = pictures ? blocks.flat().filter(({ type }) => type === "box") : [];
  const css = boxes
    .map(({ content }) => stylesOf(content))
    .filter(Boolean)
    .join("\n");
  const setting = useMemo(() => ({ css, pictures: pictures ?? [] }), [css, pictures]);
  return html`<div class="prose">
    <${BoxSetting.Provider} value=${setting}>${blocks.map((tokens) => h(Block, { tokens }))}<//>
  </div>`;
}

/** @param {{ tokens: Token[] }} props */
function Block({ tokens }) {
  return useMemo(() => h(Fragment, null, elements(tokens)), [tokens]);
}

/**
 * @param {Token[]} tokens
 * @returns {ComponentChild[]}
 */
export function elements(tokens) {
  /** @type {{ token?: Token, children: ComponentChild[] }[]} */
  const open = [{ children: [] }];
  for (const token of tokens) {
    if (token.nesting === 1) {
      open.push({ token, children: [] });
      continue;
    }
    const closed = token.nesting === -1 ? open.pop() : undefined;
    open[open.length - 1].children.push(closed?.token ? container(closed.token, closed.children) : leaf(token));
  }
  return open[0].children;
}

/** @type {(token: Token, children: ComponentChild[]) => ComponentChild} */
function container(token, children) {
  const { tag } = token;
  if (token.hidden) return children;
  if (tag === "a") return h("a", { href: token.attrGet("href"), ...OUTWARD }, children);
  if (tag === "table") return html`<div class="scrolls" tabindex="0"><table dir="auto">${children}</table></div>`;
  if (tag === "th" || tag === "td") return h(tag, { class: token.attrGet("style")?.split(":")[1] }, children);
  const dir = token.level === 0 && DIRECTED.has(tag) ? "auto" : undefined;
  return h(tag, tag === "ol" ? { dir, start: token.attrGet("start") ?? 1 } : { dir }, children);
}

/** @type {(token: Token) => ComponentChild} */
function leaf(token) {
  switch (token.type) {
    case "inline":
      return elements(token.children ?? []);
    case "box":
      return h(Box, { source: token.content });
    case "verbatim":
      return token.content;
    case "softbreak":
    case "hardbreak":
    case "hr":
      return h(token.tag, null);
    case "code_inline":
      return html`<code dir="ltr">${token.content}</code>`;
    case "fence":
    case "code_block":
      return h(Code, { code: token.content, language: token.info.trim().split(/\s/)[0].toLowerCase() });
    case "maths":
    case "display_maths":
      return h(Maths, { tex: token.content, display: token.type === "display_maths" });
    case "image": // fetching it would tell another site what is being read, so it waits for a click
      return html`<a class="image-link" href=${token.attrGet("src")} title=${token.attrGet("src")} ...${OUTWARD}>
        <${Icon} of=${Image} />${token.content || "Image"}
      </a>`;
    default: // models break lines inside table cells with <br>
      return token.content
        .split(/<br ?\/?>/)
        .map(withCitations)
        .map((text, index) => (index ? [h("br", null), text] : text));
  }
}

/** @param {{ tex: string, display: boolean }} props */
function Maths({ tex, display }) {
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    if (element.current) typeset(element.current, tex, display);
  }, [tex, display]);
  return html`<span ref=${element} dir="ltr" class=${display ? "maths scrolls" : "maths"} />`;
}
