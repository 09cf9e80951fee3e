// A person's own message as Markdown tokens. Only code is marked up, and all other characters show as they were typed.

import MarkdownIt from "markdown-it";
import { isSafeLink } from "./markdown.js";
import { speechSyntax } from "./speech-syntax.js";

/** @import { Token } from "./markdown.js" */

const fences = new MarkdownIt("zero").enable("fence");
const inline = new MarkdownIt("zero", { linkify: true }).enable(["backticks", "emphasis", "linkify"]).use(speechSyntax);
inline.linkify.set({ fuzzyLink: false });
inline.validateLink = isSafeLink;
inline.normalizeLinkText = (url) => url;
// Asterisks set off an action in a scene, so they take its style and stay in view. Underscores are only text.
inline.core.ruler.push("verbatim", ({ tokens, Token }) => {
  const verbatim = (/** @type {string} */ content) => Object.assign(new Token("verbatim", "", 0), { content });
  tokens[0].children = (tokens[0].children ?? []).flatMap((token) => {
    if (token.type === "text") return verbatim(token.content);
    if (token.tag !== "em" && token.tag !== "strong") return token;
    if (token.markup.startsWith("_")) return verbatim(token.markup);
    return token.nesting > 0 ? [token, verbatim(token.markup)] : [verbatim(token.markup), token];
  });
});

/**
 * @param {string} text
 * @returns {Token[]} An inline token for each stretch of text, with the fences between them.
 */
export function parseTyped(text) {
  const lines = text.split(/\r\n?|\n/);
  const tokens = [];
  let start = 0;
  for (const fence of [...fences.parse(text, {}).filter(({ type }) => type === "fence"), null]) {
    const [end, next] = fence?.map ?? [lines.length, lines.length];
    const stretch = lines.slice(start, end).join("\n");
    if (stretch.trim()) tokens.push(...inline.parseInline(stretch.replace(/^\n+|\n+$/g, ""), {}));
    if (fence) tokens.push(fence);
    start = next;
  }
  return tokens;
}
