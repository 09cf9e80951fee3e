import { html } from "htm/preact";
import { h } from "preact";
import { useMemo } from "preact/hooks";
import { parseTyped } from "../../rendering/typed.js";
import { elements } from "./markdown.js";

/** @import { Token } from "../../rendering/markdown.js" */

/** @param {{ text: string }} props A person's own words. */
export function TypedText({ text }) {
  const draw = (/** @type {Token} */ token) =>
    token.type === "inline" ? h("p", { dir: "auto" }, elements([token])) : elements([token]);
  return useMemo(() => html`<div class="prose typed">${parseTyped(text).map(draw)}</div>`, [text]);
}
