// For the server's owner: the address, invitations, and everyone with their devices.

import { html } from "htm/preact";
import { useState } from "preact/hooks";
import { moment, plural } from "../../rendering/format.js";
import { address, changes, invite, listCredentials, listPeople, removePerson } from "../../stores/people.js";
import { me, ownsServer, session } from "../../stores/session.js";
import { BackupNote } from "../pages/backup-note.js";
import { Page } from "../pages/page.js";
import { Confirm, Dialog } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Choice } from "../ui/fields.js";
import { Avatar } from "./avatar.js";
import { Credentials, Scannable } from "./credentials.js";

/** @import { Person } from "../../services/shapes.js" */

const DAY = 86_400;
const LIFETIMES = [
  [DAY / 24, "An hour"],
  [DAY, "A day"],
  [7 * DAY, "A week"],
  [30 * DAY, "30 days"],
];
const PLACES = [1, 5, 10, 30, 100].map((places) => [places, places === 1 ? "One person" : `${places} people`]);

export function PeoplePage() {
  if (ownsServer.value && session.value.shared) return html`<${People} />`;
  return html`<${Page} title="People"><p class="card">This page is for the owner of a shared Fireside.</p><//>`;
}

function People() {
  const { value, error } = useFetched(() => Promise.all([address(), listPeople(), listCredentials()]), [changes.value]);
  const [inviting, setInviting] = useState(false);
  const [removing, setRemoving] = useState(/** @type {Person | null} */ (null));
  if (!value) return html`<${Page} title="People"><${Pending} error=${error} /><//>`;
  const [code, people, credentials] = value;
  const card = (
    /** @type {Person} */ person,
  ) => html`<section key=${person.id} class="card person" aria-label=${person.name}>
    <div class="current-head">
      <${Avatar} person=${person} /><h3 class="grows" dir="auto">${person.name}</h3>
      ${person.id !== me.value && html`<button class="button" onClick=${() => setRemoving(person)}>Remove</button>`}
    </div>
    <${Credentials} label="Devices and keys" class=""
      credentials=${credentials.filter((credential) => credential.person === person.id && credential.kind !== "invitation")} />
  </section>`;

  return html`<${Page} title="People" tools=${html`<button class="button primary" onClick=${() => setInviting(true)}>Invite</button>`}>
    <div class="card"><${Scannable} code=${code}>Those who have joined sign in at this address. Anyone new needs an invitation.<//></div>
    <${Credentials} label="Invitations" credentials=${credentials.filter(({ kind }) => kind === "invitation")} />
    <h2>Everyone</h2>
    ${people.map(card)}
    <p class="hint">To reset a forgotten password, run <code>fireside password NAME</code> in the terminal.</p>
    ${inviting && html`<${Invite} onClose=${() => setInviting(false)} />`}
    ${
      removing &&
      html`<${Confirm} title="Remove ${removing.name}?" action="Remove" onConfirm=${() => removePerson(removing.id)}
        onClose=${() => setRemoving(null)}>
        Their conversations, characters and keys will be gone for good. What they said in others’ rooms stays.${" "}
        <${BackupNote} />
      <//>`
    }
  <//>`;
}

/** @param {{ onClose: () => void }} props */
function Invite({ onClose }) {
  const [seconds, setSeconds] = useState(DAY);
  const [places, setPlaces] = useState(1);
  const [made, setMade] = useState(/** @type {Awaited<ReturnType<typeof invite>>} */ (undefined));
  return html`<${Dialog} title="Invite" onClose=${onClose}>
    ${
      made
        ? html`<${Scannable} code=${made}>
            Scan this, or send the link. It has ${plural(places, "place")}, and works until ${moment(made.expires ?? 0)}.
          <//>
          <p class="hint">It is not kept, so it cannot be shown again.</p>`
        : html`<${Choice} label="For" hint="How many may join by the one link." value=${places} choices=${PLACES} onChange=${setPlaces} />
          <${Choice} label="Lasts" hint="You can revoke it sooner." value=${seconds} choices=${LIFETIMES} onChange=${setSeconds} />
          <div class="buttons">
            <button class="button primary" onClick=${async () => setMade(await invite({ seconds, places }))}>Make the link</button>
          </div>`
    }
  <//>`;
}
