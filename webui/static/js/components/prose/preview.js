// HTML or SVG from a reply, drawn in a frame that can fetch nothing. templates/preview.html says how.

import { html } from "htm/preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { Dialog } from "../ui/dialog.js";

// No policy stops a browser from connecting ahead to where these lead.
const CONNECTING =
  "link, meta, base, script, iframe, frame, object, embed, animate[attributeName$=href], set[attributeName$=href]";
const CENTRED = "<style>body { display: grid; place-items: center; min-height: 95vh } svg { max-width: 100% }</style>";

/** @type {(code: string, language: string) => boolean} */
export const canPreview = (code, language) =>
  ["html", "htm", "xhtml", "svg"].includes(language) ||
  (["xml", ""].includes(language) && /^\s*(<\?xml[^>]*>\s*)?<(svg|html|!doctype html)\b/i.test(code));

/** @param {{ code: string, onClose: () => void }} props */
export function Preview({ code, onClose }) {
  const [outer, setOuter] = useState(/** @type {Document | null} */ (null));
  const inner = outer?.querySelector("iframe")?.contentDocument;
  useLayoutEffect(() => {
    if (!inner) return;
    inner.documentElement.replaceWith(parse(code, /** @type {Window & typeof globalThis} */ (outer.defaultView)));
    inner.onkeydown = ({ key }) => key === "Escape" && onClose();
  }, [inner, code]);
  const onLoad = (/** @type {Event & { currentTarget: HTMLIFrameElement }} */ { currentTarget }) =>
    setOuter(currentTarget.contentDocument);
  return html`<${Dialog} title="Preview" wide onClose=${onClose}>
    <iframe class="preview" title="Preview" src="/preview" sandbox="allow-same-origin" onLoad=${onLoad} />
    <p class="hint">
      Nothing is fetched and links lead nowhere.${/<script\b/i.test(code) && " Its scripts do not run here; to run them, download the file."}
    </p>
  <//>`;
}

/**
 * With the frame's own parser, since the page's would refuse the styles.
 * @type {(code: string, frame: Window & typeof globalThis) => HTMLElement}
 */
function parse(code, frame) {
  const isDrawing = /^\s*(<\?xml[^>]*>\s*)?<svg\b/i.test(code);
  const parsed = new frame.DOMParser().parseFromString(isDrawing ? CENTRED + code : code, "text/html");
  for (const element of parsed.querySelectorAll(CONNECTING)) element.remove();
  for (const link of parsed.querySelectorAll("a, area")) {
    link.removeAttribute("xlink:href");
    if (link.hasAttribute("href")) link.setAttribute("href", "about:srcdoc#"); // so that it still looks like one
  }
  return parsed.documentElement;
}
