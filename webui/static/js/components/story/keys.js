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

/** @type {(key: string, arePatterns?: boolean) => string[]} The server's patterns are JavaScript's too. */
function problems(key, arePatterns) {
  const slashed = key.match(SLASHED);
  try {
    if (slashed || arePatterns) new RegExp(slashed?.[1] ?? key, slashed?.[2]);
    return [];
  } catch {
    return [`${key} is not a valid pattern, so it matches only that very text.`];
  }
}

/** @param {Bound<string[] | null> & { hint: string, arePatterns?: boolean }} props */
export function KeysField({ value, hint, arePatterns, ...field }) {
  const keys = value ?? [];
  const how = arePatterns ? "One on each line." : "Words, or patterns such as /fox(es)?/i, with commas between them.";
  return html`<div>
    <${TextField} ...${field} value=${keys} hint="${how} ${hint}" read=${(/** @type {string} */ text) => split(text, arePatterns)}
      write=${(/** @type {string[]} */ list) => list.join(arePatterns ? "\n" : ", ")} />
    <${Problem}>${keys.flatMap((key) => problems(key, arePatterns))[0]}<//>
  </div>`;
}
