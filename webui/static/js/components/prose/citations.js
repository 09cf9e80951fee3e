// A reply cites its sources as `[1]` or `[1, 3]`. Anywhere else, such text stays text.

import { html } from "htm/preact";
import { createContext } from "preact";
import { useContext } from "preact/hooks";

/** @import { Source } from "../../services/shapes.js" */

const CITATION = /(\[\d{1,2}(?:, ?\d{1,2})*\])/;
const CODE = /(`+)[^`]*\1/g;

export const Citations = createContext({
  sources: /** @type {Source[]} */ ([]),
  show: (/** @type {Source} */ _) => {},
});

/** @param {Source} source */
export const sourceLabel = ({ name, place }) => (place ? `${name}, ${place}` : name);

/** @param {string} citation */
const numbersIn = (citation) => citation.slice(1, -1).split(",").map(Number);

/** @param {string} text */
export function citedNumbers(text) {
  const parts = text.replace(CODE, "").split(CITATION);
  return [...new Set(parts.flatMap((part, index) => (index % 2 ? numbersIn(part) : [])))];
}

/** @param {string} text */
export function withCitations(text) {
  const parts = text.split(CITATION);
  return parts.length > 1 ? parts.map((part, index) => (index % 2 ? html`<${Citation} text=${part} />` : part)) : text;
}

/** @param {{ text: string }} props */
function Citation({ text }) {
  const { sources, show } = useContext(Citations);
  const numbers = numbersIn(text);
  if (!numbers.every((number) => sources[number - 1])) return text;
  return numbers.map((number) => {
    const source = sources[number - 1];
    return html`<button class="link" title=${sourceLabel(source)} onClick=${() => show(source)}>[${number}]</button>`;
  });
}
