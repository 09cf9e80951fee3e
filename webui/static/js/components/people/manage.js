// What an administrator decides for a person, and for all managed accounts.

import { html } from "htm/preact";
import { useState } from "preact/hooks";
import { offerOf } from "../../stores/house.js";
import { notify } from "../../stores/notices.js";
import { changePerson, getHouse, listChoices, saveHouse } from "../../stores/people.js";
import { Dialog } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { binding, Choice, Fold, NumberField, Switch, TextField } from "../ui/fields.js";
import { Form } from "./form.js";

/** @import { Account, Choice as Chosen, ModelUsers, Person, PersonRole } from "../../services/shapes.js" */

export const ROLES = {
  member: ["Member", "Has their own conversations, characters and API keys."],
  managed: ["Managed", "For a child. Has the house’s instructions, only what you choose, and no tools or keys."],
  administrator: ["Administrator", "Looks after people and models, and cannot read anyone’s conversations."],
};

/** Each kind's heading, and what to say where none is chosen. */
const KINDS = {
  model: ["Models", "With none chosen, they use the server’s current model."],
  character: ["Characters", "Characters are chosen from the house library."],
  lorebook: ["Lorebooks"],
  preset: ["Presets"],
  collection: ["Document collections"],
};

/** @param {{ roles: PersonRole[], value: PersonRole, onChange: (role: PersonRole) => void }} props */
export function RoleChoice({ roles, value, onChange }) {
  return html`<${Choice} label="Role" hint=${ROLES[value][1]} value=${value} onChange=${onChange}
    choices=${roles.map((role) => [role, ROLES[role][0]])} />`;
}

/**
 * Grants a model or a tool server to everyone, or to some `among` the people.
 * @param {{ title: string, hint: string, among: Person[], users: ModelUsers, onChange: (change: Partial<ModelUsers>) => void }} props
 */
export function WhoMayUse({ title, hint, among, users: { everyone, people }, onChange }) {
  const row = (/** @type {Person} */ { id, name }) => {
    const others = people.filter((each) => each !== id);
    return html`<${Switch} key=${id} label=${name} hint="" value=${people.includes(id)}
      onChange=${(/** @type {boolean} */ may) => onChange({ people: may ? [...others, id] : others })} />`;
  };
  return html`<${Fold} title=${title}>
    <${Switch} label="Everyone" hint=${hint} value=${everyone} onChange=${(/** @type {boolean} */ may) => onChange({ everyone: may })} />
    ${!everyone && among.map(row)}
  <//>`;
}

/** @param {{ account: Account, onClose: () => void }} props */
export function Manage({ account, onClose }) {
  // Only these are sent, since the rest may have been changed elsewhere meanwhile.
  const [changes, setChanges] = useState(/** @type {Partial<Account>} */ ({}));
  const shown = { ...account, ...changes };
  const { role } = shown;
  const bind = binding(shown, (change) => setChanges({ ...changes, ...change }));
  const save = async () => {
    await changePerson(account.id, changes);
    onClose();
  };
  return html`<${Dialog} title=${account.name} onClose=${onClose}>
    <${Form} action="Save" onSubmit=${save}>
      <${RoleChoice} roles=${Object.keys(ROLES)} ...${bind("role")} />
      ${
        role !== "administrator" &&
        html`<${NumberField} label="Replies a day" min=${0} max=${1_000_000} whole placeholder="No limit" ...${bind("daily_limit")}
          hint="In the page and through the APIs together. The day ends at the server’s midnight." />`
      }
      ${role === "managed" && html`<${Choices} person=${account.id} ...${bind("chosen")} />`}
    <//>
  <//>`;
}

/** @param {{ person: string, value: Chosen[], onChange: (chosen: Chosen[]) => void }} props */
function Choices({ person, value: chosen, onChange }) {
  const { value: all, error } = useFetched(() => listChoices(person), []);
  if (!all) return html`<${Pending} error=${error} />`;
  const box = (/** @type {Chosen} */ choice) => {
    const others = chosen.filter(({ kind, id }) => kind !== choice.kind || id !== choice.id);
    const isChosen = others.length < chosen.length;
    return html`<label key=${choice.id}>
      <input type="checkbox" checked=${isChosen} onChange=${() => onChange(isChosen ? others : [...others, choice])} />
      <bdi>${choice.name}</bdi>${choice.kind !== "model" && !offerOf(choice) && html`<span class="hint">withdrawn, and kept for a scene</span>`}
    </label>`;
  };
  return Object.entries(KINDS).map(([kind, [heading, note]]) => {
    const listed = all.filter((choice) => choice.kind === kind);
    if (!listed.length && !note) return null;
    return html`<fieldset key=${kind} class="chosen">
      <legend>${heading}</legend>
      ${listed.map(box)}
      ${note && !chosen.some((choice) => choice.kind === kind) && html`<p class="hint">${note}</p>`}
    </fieldset>`;
  });
}

export function HouseInstructions() {
  const { value: house, error } = useFetched(getHouse, []);
  const [typed, setTyped] = useState(/** @type {string | null} */ (null));
  if (!house) return html`<${Pending} error=${error} />`;
  const instructions = typed ?? house.instructions;
  const save = async () => {
    await saveHouse({ instructions });
    notify({ text: "The house’s instructions are saved." });
  };
  return html`<h2>Managed accounts</h2>
    <div class="card">
      <${Form} action="Save" onSubmit=${save}>
        <${TextField} label="The house’s instructions" rows=${5} placeholder="" value=${instructions} onChange=${setTyped}
          hint="The model is given these in every conversation that a managed account is in. It can still be talked out of them." />
      <//>
    </div>`;
}
