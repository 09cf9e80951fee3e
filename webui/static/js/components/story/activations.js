import { html } from "htm/preact";
import { plural } from "../../rendering/format.js";

/** @import { LoreActivation } from "../../services/story-shapes.js" */

/** @param {{ lore: LoreActivation[] }} props Which entries matched, and why each is or is not in the prompt. */
export function LoreActivations({ lore }) {
  const row = (/** @type {LoreActivation} */ { book, title, why, tokens, used, placed }) => html`<li>
    <div class="grows">
      <strong><bdi>${title}</bdi></strong>
      <p dir="auto">${why}</p>
      <p class="hint">${[book, plural(tokens, "token"), used && placed].filter(Boolean).join(" · ")}</p>
    </div>
    <span class=${used ? "badge good" : "badge"}>${used ? "Fired" : "Held back"}</span>
  </li>`;
  return html`<h3>Lore</h3>
    ${lore.length ? html`<ul class="rows activations" aria-label="Lore">${lore.map(row)}</ul>` : html`<p class="hint">No entry matches now.</p>`}`;
}
