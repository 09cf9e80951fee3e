// A reply's Markdown as sentences to read aloud. Code, formulas and markup are left out.

import { NOTHING_PARSED, parse } from "./markdown.js";
import { withoutMarkup } from "./markup-syntax.js";

const TITLE = /\b(Mr|Mrs|Ms|Dr|Prof|St)\. /g; // which the segmenter would take for a sentence's end
const SAID = new Set(["text", "code_inline"]);

/** @type {(text: string, growing: boolean) => string[]} The last of a growing text may not be whole, so it is held back. */
export function sentencesOf(text, growing) {
  const tokens = parse(withoutMarkup(text), growing, NOTHING_PARSED, false).blocks.flat();
  const lines = tokens.map(({ children }) =>
    (children ?? [])
      .map(({ type, content }) => (SAID.has(type) ? content : type.endsWith("break") ? "\n" : ""))
      .join(""),
  );
  const segments = new Intl.Segmenter([], { granularity: "sentence" }).segment(lines.join("\n").replace(TITLE, "$1 "));
  const sentences = Array.from(segments, ({ segment }) => segment.trim()).filter((each) => /[\p{L}\p{N}]/u.test(each));
  return growing ? sentences.slice(0, -1) : sentences;
}
