// Finds the HTML that cards use for status boxes. A box is the paragraphs from its first tag until all are closed.

import MarkdownIt from "markdown-it";
import { TAGS } from "./sanitize.js";
import { speechSyntax } from "./speech-syntax.js";

const TAG = /<(\/?)([a-z][\w-]*)(?:\s(?:"[^"<]*"|'[^'<]*'|[^<>"'])*)?\/?>/gi;
const CODE = /`+[^`]*(?:`+|$)/g;
const STYLE = /<style\b[^<>]*>([\s\S]*?)(?:<\/style\s*>|$)/gi;
const UNSEEN = new RegExp(`${STYLE.source}|<script\\b[\\s\\S]*?(?:</script\\s*>|$)|<!--[\\s\\S]*?(?:-->|$)`, "gi");
const WHOLE_PAGE = /(?<=^|[\s,{}])(?::root|html|body)(?=\s*[,{])/g;
const NEVER_CLOSED = new Set(["br", "hr", "img", "input", "col", "wbr"]);
const MOST_PARAGRAPHS = 200;

/**
 * A word in angle brackets, such as <sigh>, is text unless the message closes it.
 * @type {(name: string, message: string) => boolean}
 */
const isTag = (name, message) => TAGS.has(name.toLowerCase()) || message.includes(`</${name}>`);

/** @type {(text: string, message: string) => RegExpExecArray[]} */
const tagsIn = (text, message) =>
  [...text.replace(CODE, "").matchAll(TAG)].filter(([, , name]) => isTag(name, message));

/** @type {(text: string, message?: string) => boolean} */
export const hasMarkup = (text, message = text) =>
  /<!--|<style\b/i.test(text.replace(CODE, "")) || tagsIn(text, message).length > 0;

/** @param {string} text The words alone, as for reading aloud. */
export const withoutMarkup = (text) => (hasMarkup(text) ? text.replace(UNSEEN, "").replace(TAG, " ") : text);

/** @param {string} box What they say of the whole page holds for the box. */
export const stylesOf = (box) =>
  Array.from(box.matchAll(STYLE), ([, css]) => css.replace(WHOLE_PAGE, ":host > div")).join("\n");

/** @param {string} text A tag that is still being written would show as text meanwhile. */
export const withoutOpenTag = (text) => text.replace(/<(?:[/!a-z][^<>]*)?$/i, "");

/** @type {(text: string, message: string) => boolean} */
function isClosed(text, message) {
  const bare = `${text}\0`.replace(UNSEEN, ""); // an open comment or style takes the last character along
  const steps = tagsIn(bare, message).map(([whole, closes, name]) =>
    NEVER_CLOSED.has(name.toLowerCase()) || whole.endsWith("/>") ? 0 : closes ? -1 : 1,
  );
  return bare.endsWith("\0") && steps.reduce((/** @type {number} */ depth, step) => depth + step, 0) <= 0;
}

/** @param {MarkdownIt} parser */
export function markupSyntax(parser) {
  parser.block.ruler.before("lheading", "box", (state, start, last) => {
    const upTo = (/** @type {number} */ end) => state.getLines(start, end, state.blkIndent, false);
    const paragraphEnd = (/** @type {number} */ from) => {
      let end = from + 1;
      while (end < last && !state.isEmpty(end) && state.sCount[end] >= state.blkIndent) end++;
      return end;
    };
    let end = paragraphEnd(start);
    if (!hasMarkup(upTo(end), state.src)) return false;
    for (let taken = 1; end < last && !isClosed(upTo(end), state.src); taken++) {
      end = taken < MOST_PARAGRAPHS ? paragraphEnd(end) : last;
    }
    Object.assign(state.push("box", "", 0), { content: upTo(end), map: [start, end] });
    state.line = end;
    return true;
  });
  // Regex scripts also write a box as a whole page in a fence.
  parser.core.ruler.push("fenced_box", ({ tokens }) => {
    for (const token of tokens) if (token.type === "fence" && /<body\b/i.test(token.content)) token.type = "box";
  });
}

// Inside a box, a line that begins with a tag is HTML, and the others are Markdown. Indentation means nothing.
const inner = new MarkdownIt({ html: true, breaks: true })
  .disable(["html_block", "code", "lheading"])
  .use(speechSyntax);
inner.validateLink = () => true; // the sanitiser judges them
inner.block.ruler.before(
  "table",
  "html_line",
  (state, line, _, silent) => {
    const text = state.getLines(line, line + 1, 0, false).trim();
    if (!/^<\/?[a-z]/i.test(text)) return false;
    if (silent) return true;
    const goesOn = !text.endsWith(">") && !state.isEmpty(line + 1);
    Object.assign(state.push("inline", "", 0), { content: `${text}${goesOn ? "<br>" : "&#32;"}`, children: [] });
    state.line = line + 1;
    return true;
  },
  { alt: ["paragraph", "blockquote", "list"] },
);

/**
 * @param {string} box
 * @returns {string} HTML that is yet to be sanitised.
 */
export const boxHtml = (box) =>
  inner.render(
    box
      .replace(UNSEEN, "")
      .replace(TAG, (tag) => tag.replace(/\s+/g, " ").replace(/ on(?=\w+=)/gi, " data-on")) // or the policy reports each
      .replace(/^[ \t]+(?=<)/gm, ""),
  );
