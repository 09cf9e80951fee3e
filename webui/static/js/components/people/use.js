import { html } from "htm/preact";
import { count } from "../../rendering/format.js";

/** @import { Account } from "../../services/shapes.js" */

/** @param {number} value */
const replies = (value) => `${count(value)} ${value === 1 ? "reply" : "replies"}`;

/** @param {{ account: Account }} props Today in words, and a bar for each day that is kept. */
export function Use({ account: { use, daily_limit } }) {
  const sum = (/** @type {"replies" | "prompt_tokens" | "reply_tokens"} */ field) =>
    use.reduce((total, day) => total + day[field], 0);
  const today = use[use.length - 1].replies;
  const most = Math.max(1, ...use.map((day) => day.replies));
  return html`<div class="use">
    <div class="grows">
      <p>${daily_limit === null ? replies(today) : `${count(today)} of ${replies(daily_limit)}`} today</p>
      <p class="hint">${replies(sum("replies"))} in ${use.length} days: ${count(sum("prompt_tokens"))} tokens read,${" "}
        ${count(sum("reply_tokens"))} written</p>
    </div>
    <div class="use-bars" aria-hidden="true">
      ${use.map((day) => html`<span title="${day.day}: ${replies(day.replies)}" style=${{ "--share": day.replies / most }} />`)}
    </div>
  </div>`;
}
