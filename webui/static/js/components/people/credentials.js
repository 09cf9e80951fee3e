import { html } from "htm/preact";
import { moment, plural } from "../../rendering/format.js";
import { revoke } from "../../stores/people.js";
import { session } from "../../stores/session.js";
import { CopyButton } from "../ui/copy-button.js";

/** @import { Address as Code, Credential } from "../../services/shapes.js" */

/** @param {{ label: string, credentials: Credential[], class?: string }} props */
export function Credentials({ label, credentials, class: variant = "card" }) {
  return credentials.length > 0 && html`<ul class="rows ${variant}" aria-label=${label}>${credentials.map(Row)}</ul>`;
}

/** @param {Credential} credential */
function Row({ id, kind, name, created, used, expires, places, role }) {
  const isHere = id === session.value.device;
  const title = {
    device: name,
    key: name,
    invitation: `An invitation${role === "managed" ? " for managed accounts," : ""} with ${plural(places ?? 0, "place")} left`,
    reset: `A link from ${name} to reset the password`,
  }[kind];
  const verb = kind === "device" ? "Sign out" : "Revoke";
  const when = {
    device: `Last here ${moment(used ?? created)}`,
    key: used ? `API key, last used ${moment(used)}` : "API key, not used yet",
    invitation: `Until ${moment(expires ?? 0)}`,
    reset: `Until ${moment(expires ?? 0)}`,
  };
  return html`<li key=${id}>
    <div class="grows">
      <bdi>${title}</bdi>${isHere && html`<span class="badge">This device</span>`}
      <p class="hint">${when[kind]}</p>
    </div>
    ${!isHere && html`<button class="button" aria-label="${verb} ${title}" onClick=${() => revoke(id)}>${verb}</button>`}
  </li>`;
}

/** @param {{ text: string, label: string }} props */
export function Copyable({ text, label }) {
  return html`<div class="copyable"><code class="grows">${text}</code><${CopyButton} label=${label} text=${text} /></div>`;
}

/** @param {{ code: Code, children: unknown }} props */
export function Scannable({ code, children }) {
  return html`<div class="scannable">
    <img src=${code.qr} alt="The address as a QR code" />
    <div class="stack grows"><p>${children}</p><${Copyable} label="Copy the address" text=${code.url} /></div>
  </div>`;
}
