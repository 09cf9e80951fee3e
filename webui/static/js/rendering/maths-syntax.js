// TeX in Markdown, as models write it: any of four delimiters, often in the middle of a line.

/** @import MarkdownIt from "markdown-it" */

const DISPLAY = /\$\$([\s\S]+?)\$\$|\\\[([\s\S]+?)\\\]/y;
// A dollar that touches a space inside, or a digit outside, is money: "$5 and $10".
const INLINE = /\$(?![\s$])((?:\\.|[^\\$\n`])+?)(?<!\s)\$(?!\d)|\\\(([\s\S]+?)\\\)/y;
const CLOSERS = new Map([
  ["$$", "$$"],
  ["\\[", "\\]"],
]);

/** @param {MarkdownIt} parser */
export function mathsSyntax(parser) {
  parser.inline.ruler.before("escape", "maths", (state, silent) => {
    for (const pattern of [DISPLAY, INLINE]) {
      pattern.lastIndex = state.pos;
      const match = pattern.exec(state.src);
      if (!match || pattern.lastIndex > state.posMax) continue;
      if (!silent) state.push(pattern === DISPLAY ? "display_maths" : "maths", "", 0).content = match[1] ?? match[2];
      state.pos += match[0].length;
      return true;
    }
    return false;
  });

  // Without this, a line of a formula that starts with "-" or "=" would begin a list or make a heading.
  parser.block.ruler.before(
    "fence",
    "maths",
    (state, first, end, silent) => {
      const line = (/** @type {number} */ index) => state.getLines(index, index + 1, 0, false).trim();
      const closer = CLOSERS.get(line(first));
      if (!closer) return false;
      let last = first + 1;
      while (last < end && !line(last).includes(closer)) last++;
      if (last === end || !line(last).endsWith(closer)) return false;
      if (silent) return true;
      const token = state.push("display_maths", "", 0);
      token.content = state
        .getLines(first + 1, last + 1, 0, false)
        .trimEnd()
        .slice(0, -closer.length);
      token.map = [first, last + 1];
      state.line = last + 1;
      return true;
    },
    { alt: ["paragraph", "list"] },
  );
}
