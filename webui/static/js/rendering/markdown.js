// Text to top-level blocks of Markdown tokens, parsing only the end of a text that is still growing.

import MarkdownIt from "markdown-it";
import { closeIncomplete } from "./incomplete-markdown.js";
import { markupSyntax, withoutOpenTag } from "./markup-syntax.js";
import { mathsSyntax } from "./maths-syntax.js";
import { speechSyntax } from "./speech-syntax.js";

/** @typedef {import("markdown-it/lib/token.mjs").default} Token */
/** @typedef {{ text: string, settledLength: number, settled: Token[][], blocks: Token[][] }} Parsed */

/** @param {string} url */
export const isSafeLink = (url) => /^(https?:|mailto:)/i.test(url);

function newParser() {
  const parser = new MarkdownIt({ html: false, linkify: true, breaks: true }).use(mathsSyntax).use(speechSyntax);
  parser.linkify.set({ fuzzyLink: false }); // or "main.py" would be a link
  parser.validateLink = isSafeLink;
  return parser;
}

const [plainParser, boxParser] = [newParser(), newParser().use(markupSyntax)];

// New text can change the last block and merge it with the one before: "2" becomes "2. " and joins a list.
const OPEN_BLOCKS = 2;
// A link's definition may come after its use, and so changes blocks that had settled. So may a closing tag.
const DEFINITION = /^ {0,3}\[[^\]\n]+\]:/m;

/** @type {Parsed} */
export const NOTHING_PARSED = { text: "", settledLength: 0, settled: [], blocks: [] };

/**
 * Settled blocks keep their identity, so the caller can skip drawing them again.
 * @param {string} text
 * @param {boolean} growing
 * @param {Parsed} earlier
 * @param {boolean} withBoxes Whether HTML is found, or stays text.
 * @returns {Parsed}
 */
export function parse(text, growing, earlier, withBoxes) {
  const builds =
    text.startsWith(earlier.text) && (growing || !(DEFINITION.test(text) || (withBoxes && text.includes("</"))));
  const { settledLength, settled } = builds ? earlier : NOTHING_PARSED;
  const rest = text.slice(settledLength);
  const fresh = topLevelBlocks(growing ? closeIncomplete(withBoxes ? withoutOpenTag(rest) : rest) : rest, withBoxes);
  const done = fresh.slice(0, -OPEN_BLOCKS);
  const doneLines = done.length ? (fresh[done.length][0].map?.[0] ?? 0) : 0;
  const doneLength = rest.split(/(?<=\n|\r(?!\n))/, doneLines).join("").length;
  return {
    text,
    settledLength: settledLength + doneLength,
    settled: [...settled, ...done],
    blocks: [...settled, ...fresh],
  };
}

/** @type {(text: string, withBoxes: boolean) => Token[][]} */
function topLevelBlocks(text, withBoxes) {
  /** @type {Token[][]} */
  const blocks = [];
  for (const token of (withBoxes ? boxParser : plainParser).parse(text, {})) {
    if (token.level === 0 && token.nesting >= 0) blocks.push([]);
    blocks[blocks.length - 1].push(token);
  }
  return blocks;
}
