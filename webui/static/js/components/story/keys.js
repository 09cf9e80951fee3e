// The keys of a lore entry, as they are typed.

import { html } from "htm/preact";
import { TextField } from "../ui/fields.js";
import { Problem } from "../ui/notices.js";

/** @import { Bound } from "./fields.js" */

const SLASHED = /^\/(.+)\/([dgimsuvy]*)$/s;
const KEY = /[ \t]*(?:\/(?:\\.|[^\\/\n])+\/[dgimsuvy]*(?=[ \t]*(?:,|$))|[^,\n]+)/gm;

/** @type {(text: string, arePatterns?: boolean) => string[]} A comma inside a pattern belongs to it. */
const split = (text, arePatterns) =>
  (arePatterns ? text.split("\n") : (text.match(KEY) ?? [])).flatMap((key) => key.trim() || []);

/** @param {string} pattern With or without slashes. The server's patterns are JavaScript's too. */
export function isValidPattern(pattern) {
  const slashed = pattern.match(SLASHED);
  try {
    return !!new RegExp(slashed?.[1] ?? pattern, slashed?.[2]);
  } catch {
    return false;
  }
}

/** @param {Bound<string[] | null> & { hint: string, arePatterns?: boolean }} props */
export function KeysField({ value, hint, arePatterns, ...field }) {
  const keys = value ?? [];
  const invalid = keys.find((key) => (arePatterns || SLASHED.test(key)) && !isValidPattern(key));
  const how = arePatterns ? "One on each line." : "Words, or patterns such as /fox(es)?/i, with commas between them.";
  return html`<div>
    <${TextField} ...${field} value=${keys} hint="${how} ${hint}" read=${(/** @type {string} */ text) => split(text, arePatterns)}
      write=${(/** @type {string[]} */ list) => list.join(arePatterns ? "\n" : ", ")} />
    <${Problem}>${invalid && `${invalid} is not a valid pattern, so it matches only that very text.`}<//>
  </div>`;
}
