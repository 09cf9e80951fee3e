// For administrators: the address, invitations, and everyone with their use and their devices.

import { html } from "htm/preact";
import { KeyRound, SlidersHorizontal, UserMinus } from "lucide";
import { useState } from "preact/hooks";
import { address, changes, listAccounts, listCredentials, removePerson } from "../../stores/people.js";
import { isAdministrator, me, OWNER, session } from "../../stores/session.js";
import { BackupNote } from "../pages/backup-note.js";
import { Page } from "../pages/page.js";
import { Confirm } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Menu } from "../ui/menu.js";
import { Avatar } from "./avatar.js";
import { Credentials, Scannable } from "./credentials.js";
import { Invite, ResetLink } from "./links.js";
import { HouseInstructions, Manage, ROLES } from "./manage.js";
import { Use } from "./use.js";

/** @import { Account } from "../../services/shapes.js" */

export function PeoplePage() {
  if (isAdministrator.value && session.value.shared) return html`<${People} />`;
  return html`<${Page} title="People"><p class="card">This page is for the administrators of a shared Fireside.</p><//>`;
}

function People() {
  const fetchAll = () => Promise.all([address(), listAccounts(), listCredentials()]);
  const { value, error } = useFetched(fetchAll, [changes.value]);
  const [open, setOpen] = useState(/** @type {{ Sheet: Function, account?: Account } | null} */ (null));
  if (!value) return html`<${Page} title="People"><${Pending} error=${error} /><//>`;
  const [code, accounts, credentials] = value;

  const card = (/** @type {Account} */ account) => {
    const { id, name, role } = account;
    const actions = [
      { label: "Role and limits", icon: SlidersHorizontal, run: () => setOpen({ Sheet: Manage, account }) },
      { label: "Reset password", icon: KeyRound, run: () => setOpen({ Sheet: ResetLink, account }) },
      { label: "Remove", icon: UserMinus, danger: true, run: () => setOpen({ Sheet: Remove, account }) },
    ];
    return html`<section key=${id} class="card person" aria-label=${name}>
      <div class="current-head">
        <${Avatar} person=${account} />
        <h3 class="grows"><bdi>${name}</bdi>${role !== "member" && html`<span class="badge">${id === OWNER ? "Owner" : ROLES[role][0]}</span>`}</h3>
        ${id !== me.value && id !== OWNER && html`<${Menu} label="Options for ${name}" items=${actions} />`}
      </div>
      <${Use} account=${account} />
      <${Credentials} label="Devices and keys" class=""
        credentials=${credentials.filter(({ person, kind }) => person === id && kind !== "invitation")} />
    </section>`;
  };

  return html`<${Page} title="People" tools=${html`<button class="button primary" onClick=${() => setOpen({ Sheet: Invite })}>Invite</button>`}>
    <div class="card"><${Scannable} code=${code}>Those who have joined sign in at this address. Anyone new needs an invitation.<//></div>
    <${Credentials} label="Invitations" credentials=${credentials.filter(({ kind }) => kind === "invitation")} />
    <h2>Everyone</h2>
    ${accounts.map(card)}
    <p class="hint">You see how much each person uses the model, and never what they say.</p>
    ${[...accounts, ...credentials].some(({ role }) => role === "managed") && html`<${HouseInstructions} />`}
    ${open && html`<${open.Sheet} account=${open.account} onClose=${() => setOpen(null)} />`}
  <//>`;
}

/** @param {{ account: Account, onClose: () => void }} props */
function Remove({ account, onClose }) {
  return html`<${Confirm} title="Remove ${account.name}?" action="Remove" onConfirm=${() => removePerson(account.id)} onClose=${onClose}>
    Their conversations, characters and keys will be gone for good. What they said in others’ rooms stays.${" "}
    <${BackupNote} />
  <//>`;
}
