// A control for each type of sampling setting. The server says which settings there are.

import { html } from "htm/preact";
import { readNumber } from "../../rendering/numbers.js";
import { NumberField, Switch, TextField } from "../ui/fields.js";

/** @import { SettingField as Field } from "../../services/shapes.js" */

const SMALLEST_STEP = 1e-6; // above an exclusive minimum

/** @param {string} text */
const items = (text) => text.split(/[,\n]/).filter((item) => item.trim());
/** @param {string} text */
const readTokenId = (text) => readNumber(text, { min: 0, max: 2 ** 24, whole: true });

const AS_TEXT = {
  phrases: {
    rows: 2,
    placeholder: "One on each line, with \\n for a line break",
    write: (/** @type {string[]} */ phrases) =>
      phrases.map((phrase) => phrase.replaceAll("\\", "\\\\").replaceAll("\n", "\\n")).join("\n"),
    read: (/** @type {string} */ text) =>
      text
        .split("\n")
        .filter(Boolean)
        .map((line) => line.replace(/\\([n\\])/g, (_, escaped) => (escaped === "n" ? "\n" : "\\"))),
  },
  token_ids: {
    write: (/** @type {number[]} */ ids) => ids.join(", "),
    read: (/** @type {string} */ text) =>
      text
        .split(/[,\s]+/)
        .filter(Boolean)
        .map(readTokenId),
  },
  token_biases: {
    write: (/** @type {object} */ biases) =>
      Object.entries(biases)
        .map((pair) => pair.join(": "))
        .join(", "),
    read: (/** @type {string} */ text) => Object.fromEntries(items(text).map(readBias)),
  },
};

/** @param {string} pair */
function readBias(pair) {
  const [id, bias, extra] = pair.split(":");
  if (!bias?.trim() || extra) throw new RangeError(`Write “${pair.trim()}” as an id and a bias, such as 198: -2.5.`);
  return [readTokenId(id), readNumber(bias, { min: -100, max: 100 })];
}

/** @param {{ field: Field, value: unknown, onChange: (value: unknown) => void }} props */
export function SamplingField({ field, ...bound }) {
  const { type, label, help, placeholder, minimum, exclusive_minimum: above, maximum } = field;
  const shared = { label, hint: help, placeholder, ...bound };
  if (type === "boolean") return html`<${Switch} ...${shared} />`;
  if (type !== "number" && type !== "integer") return html`<${TextField} ...${shared} ...${AS_TEXT[type]} />`;
  const min = Math.max(minimum ?? (above ?? -Infinity) + SMALLEST_STEP, Number.MIN_SAFE_INTEGER);
  const max = Math.min(maximum ?? Infinity, Number.MAX_SAFE_INTEGER);
  return html`<${NumberField} ...${shared} min=${min} max=${max} whole=${type === "integer"} slider=${field.slider} />`;
}
