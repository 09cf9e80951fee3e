// Tells a person of every reset of their password, since an administrator could have done it.

import { html } from "htm/preact";
import { useState } from "preact/hooks";
import { moment } from "../../rendering/format.js";
import { recall, remember } from "../../services/local.js";
import { account, revoke } from "../../stores/people.js";
import { Dialog } from "../ui/dialog.js";

/** @import { PasswordReset } from "../../services/shapes.js" */

const SEEN = "resets seen";
const ANNOUNCED_SECONDS = 90 * 86_400;

/** @param {{ resets: PasswordReset[] }} props */
export function PasswordResets({ resets }) {
  const row = (/** @type {PasswordReset} */ { time, maker, device }) => html`<li key=${time}>
    <div class="grows">
      ${maker ? html`By a link from <bdi>${maker}</bdi>, on ${device}` : "In the terminal"}
      <p class="hint">${moment(time)}</p>
    </div>
  </li>`;
  return html`<ul class="rows card" aria-label="Password resets">${resets.map(row)}</ul>`;
}

/** What has been seen is kept by each browser, so that an intruder cannot put it out of the person's sight. */
export function ResetNotice() {
  const [seen, setSeen] = useState(() => recall(SEEN, /** @type {number[]} */ ([])));
  if (!account.value) return null;
  const { reset_link: link, password_resets } = account.value;
  // A stray key or click that closes the dialog is no answer, so it comes back at the next visit.
  const putOff = (/** @type {number[]} */ times) => setSeen([...seen, ...times]);
  const see = (/** @type {number[]} */ times) => {
    remember(SEEN, [...recall(SEEN, []), ...times]);
    putOff(times);
  };
  if (link && !seen.includes(link.created)) {
    return html`<${Dialog} title="Did you ask for a new password?" onClose=${() => putOff([link.created])}>
      <p><bdi>${link.name}</bdi> made a link that resets your password, on ${moment(link.created)}. If you asked for it, open
        it on this device. If you did not, cancel it: after 24 hours, whoever has it can get into your account.</p>
      <div class="buttons">
        <button class="button" onClick=${() => see([link.created])}>I asked for it</button>
        <button class="button primary" onClick=${() => revoke(link.id)}>Cancel the link</button>
      </div>
    <//>`;
  }
  const unseen = password_resets.filter(
    ({ time }) => !seen.includes(time) && Date.now() / 1000 - time < ANNOUNCED_SECONDS,
  );
  if (!unseen.length) return null;
  const times = unseen.map(({ time }) => time);
  return html`<${Dialog} title="Your password was reset" onClose=${() => putOff(times)}>
    <${PasswordResets} resets=${unseen} />
    <p>If ${unseen.length > 1 ? "one of these" : "this"} was not you, someone else has been in your account, and could read
      your conversations.</p>
    <div class="buttons"><button class="button primary" onClick=${() => see(times)}>OK</button></div>
  <//>`;
}
