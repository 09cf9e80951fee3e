// Wraps what stands between quotation marks in a <q>, so that a scene can style speech apart.

/** @import MarkdownIt from "markdown-it" */

const CLOSING = new Map([
  ['"', '"'],
  ["“", "”"],
  ["„", "“"],
  ["«", "»"],
  ["「", "」"],
]);
const MARK = /(["“”„«»「」])/;

/** @param {MarkdownIt} parser */
export function speechSyntax(parser) {
  parser.core.ruler.push("speech", ({ tokens, Token }) => {
    for (const inline of tokens.filter(({ children, content }) => children && MARK.test(content))) {
      /** @type {typeof tokens} */
      const wrapped = [];
      /** @type {string | undefined} */
      let awaited;
      let depth = 0; // a mark inside emphasis or a link is left alone, or the two would overlap
      for (const token of inline.children ?? []) {
        depth += token.nesting;
        if (token.type !== "text" || depth) {
          wrapped.push(token);
          continue;
        }
        for (const content of token.content.split(MARK).filter(Boolean)) {
          const closes = content === awaited;
          if (!awaited && CLOSING.has(content)) wrapped.push(new Token("speech_open", "q", 1));
          wrapped.push(Object.assign(new Token("text", "", 0), { content }));
          if (closes) wrapped.push(new Token("speech_close", "q", -1));
          awaited = closes ? undefined : (awaited ?? CLOSING.get(content));
        }
      }
      inline.children = awaited ? [...wrapped, new Token("speech_close", "q", -1)] : wrapped;
    }
  });
}
