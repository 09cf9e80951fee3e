// The links that an administrator makes: to join, and to reset a password.

import { html } from "htm/preact";
import { useState } from "preact/hooks";
import { moment, plural } from "../../rendering/format.js";
import { invite, makeResetLink } from "../../stores/people.js";
import { Dialog } from "../ui/dialog.js";
import { Choice } from "../ui/fields.js";
import { useSubmit } from "../ui/submit.js";
import { Scannable } from "./credentials.js";
import { RoleChoice } from "./manage.js";

/** @import { Person } from "../../services/shapes.js" */
/** @typedef {Awaited<ReturnType<typeof invite>>} Link */

const DAY = 86_400;
const LIFETIMES = [
  [DAY / 24, "An hour"],
  [DAY, "A day"],
  [7 * DAY, "A week"],
  [30 * DAY, "30 days"],
];
const PLACES = [1, 5, 10, 30, 100].map((places) => [places, places === 1 ? "One person" : `${places} people`]);

/** @param {{ onClose: () => void }} props */
export function Invite({ onClose }) {
  const [seconds, setSeconds] = useState(DAY);
  const [places, setPlaces] = useState(1);
  const [role, setRole] = useState("member");
  return html`<${LinkDialog} title="Invite" note="It has ${plural(places, "place")}." onClose=${onClose}
    make=${() => invite({ seconds, places, role })}>
    <${Choice} label="For" hint="How many may join by the one link." value=${places} choices=${PLACES} onChange=${setPlaces} />
    <${Choice} label="Lasts" hint="You can revoke it sooner." value=${seconds} choices=${LIFETIMES} onChange=${setSeconds} />
    <${RoleChoice} roles=${["member", "managed"]} value=${role} onChange=${setRole} />
  <//>`;
}

/** @param {{ account: Person, onClose: () => void }} props */
export function ResetLink({ account: { id, name }, onClose }) {
  const note = `It works now on a device where ${name} is still signed in, and on any other after 24 hours.`;
  return html`<${LinkDialog} title="Reset ${name}’s password" note=${note} onClose=${onClose} make=${() => makeResetLink(id)}>
    <p>With this link, ${name} chooses a new password and keeps every conversation. ${note}</p>
    <p class="hint">The wait is there so that nobody else can use it unnoticed: ${name} is told that you made it, and can
      cancel it.</p>
  <//>`;
}

/** @param {{ title: string, note: string, make: () => Promise<Link>, onClose: () => void, children: unknown }} props */
function LinkDialog({ title, note, make, onClose, children }) {
  const [made, setMade] = useState(/** @type {Link} */ (undefined));
  const onMake = useSubmit(async () => setMade(await make()));
  return html`<${Dialog} title=${title} onClose=${onClose}>
    ${
      made
        ? html`<${Scannable} code=${made}>Scan this, or send the link. ${note} It lasts until ${moment(made.expires ?? 0)}.<//>
          <p class="hint">It is not kept, so it cannot be shown again.</p>`
        : html`${children}
          <div class="buttons"><button class="button primary" onClick=${onMake}>Make the link</button></div>`
    }
  <//>`;
}
