// What the model is given, and which lore is in it.

import { html } from "htm/preact";
import { useState } from "preact/hooks";
import { plural } from "../../rendering/format.js";
import { closeSheet } from "../../stores/view.js";
import { Recalled } from "../memory/marks.js";
import { CopyButton } from "../ui/copy-button.js";
import { Dialog } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Choice } from "../ui/fields.js";
import { Problem } from "../ui/notices.js";

/** @import { LoreActivation } from "../../services/shapes.js" */
/** @import { Thread } from "../../stores/thread.js" */

const NEXT = "This is what a reply would be given now.";
const PAST = "This is what the reply was given.";
const CHANGED =
  "The reply was given something else: this is made from the cards, settings and messages as they are now.";

/** @param {{ thread: Thread, message?: string, onClose?: () => void }} props For a past `message`, or the next reply. */
export function PromptView({ thread, message, onClose = closeSheet }) {
  const [speaker, setSpeaker] = useState(/** @type {string | undefined} */ (undefined));
  const { value: prompt, error } = useFetched(() => thread.prompt({ speaker, message }), [speaker]);
  const cast = thread.scene.cast.value;
  return html`<${Dialog} title="The exact prompt" wide onClose=${onClose}>
    ${
      prompt?.speaker &&
      !message &&
      html`<${Choice} label="Next speaker" hint="Each has their own depth prompt and post-history instructions."
        value=${prompt.speaker} choices=${cast.map(({ id, name }) => [id, name])} onChange=${setSpeaker} />`
    }
    ${
      prompt
        ? html`<pre class="verbatim" tabindex="0">${prompt.text}</pre>
          <div class="buttons">
            <p class="hint">${plural(prompt.tokens, "token")}. ${prompt.changed ? CHANGED : message ? PAST : NEXT}</p>
            <${CopyButton} label="Copy the prompt" text=${prompt.text} />
          </div>
          <${Problem}>${prompt.problems.join(" ")}<//>
          ${prompt.missed > 0 && html`<p class="hint">Not given, since its speaker was not there to hear: ${plural(prompt.missed, "message")}.</p>`}
          ${prompt.withheld > 0 && html`<p class="hint">Left out here is what you did not witness: ${plural(prompt.withheld, "message")}.</p>`}
          <${Recalled} quotes=${prompt.recalled} />
          ${thread.scene.exists.value && html`<${LoreActivations} lore=${prompt.lore} />`}`
        : html`<${Pending} error=${error} />`
    }
  <//>`;
}

/** @param {{ lore: LoreActivation[] }} props Which entries matched, and why each is or is not in the prompt. */
function LoreActivations({ lore }) {
  const row = (/** @type {LoreActivation} */ { book, title, why, tokens, used, placed }) => html`<li>
    <div class="grows">
      <strong><bdi>${title}</bdi></strong>
      <p dir="auto">${why}</p>
      <p class="hint">${[book, plural(tokens, "token"), used && placed].filter(Boolean).join(" · ")}</p>
    </div>
    <span class=${used ? "badge good" : "badge"}>${used ? "Fired" : "Held back"}</span>
  </li>`;
  return html`<h3>Lore</h3>
    ${lore.length ? html`<ul class="rows activations" aria-label="Lore">${lore.map(row)}</ul>` : html`<p class="hint">No entry matches.</p>`}`;
}
