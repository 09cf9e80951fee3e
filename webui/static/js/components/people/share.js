import { html } from "htm/preact";
import { useState } from "preact/hooks";
import { changes, listPeople } from "../../stores/people.js";
import { chooseAnswers, presence, setAccess } from "../../stores/room.js";
import { isAdministrator } from "../../stores/session.js";
import { closeSheet } from "../../stores/view.js";
import { asWitness } from "../../stores/witnesses.js";
import { AwayBadge, absenceItems } from "../chat/witnesses.js";
import { Dialog } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Choice, Switch, withValue } from "../ui/fields.js";
import { Menu } from "../ui/menu.js";
import { Avatar } from "./avatar.js";

/** @import { Access, Person } from "../../services/shapes.js" */
/** @import { Thread } from "../../stores/thread.js" */

const ACCESS = { "": "Not in it", read: "Reads", play: "Plays", own: "Owner" };
const ANSWERS = {
  always: ["Every message", "Each message gets a reply of its own."],
  asked: ["When asked", "The model keeps quiet until a player asks for a reply."],
  round: ["After every player", "The model waits until each player has spoken, or one asks it to go on."],
};

/** @param {{ thread: Thread }} props */
export function Share({ thread }) {
  const { value: everyone, error } = useFetched(listPeople, [changes.value]);
  const [showsPast, setShowsPast] = useState(true);
  const conversation = thread.tree.conversation.value;
  if (!conversation) return null;
  const { id, members, answers } = conversation;
  const isMine = conversation.access === "own";

  const row = (/** @type {Pick<Person, "id" | "name"> & Partial<Person>} */ person) => {
    const access = members.find((member) => member.id === person.id)?.access ?? "";
    const choose = withValue((chosen) => setAccess(id, person.id, /** @type {Access} */ (chosen) || null, !showsPast));
    const options = Object.entries(ACCESS).filter(([value]) => value !== "own");
    return html`<li key=${person.id}>
      <${Avatar} person=${person} />
      <p class="grows">
        <bdi>${person.name}</bdi>${person.role === "managed" && html`<span class="badge">Managed</span>`}${presence.value?.present.includes(person.id) && html`<span class="badge good">Here</span>`}
        <${AwayBadge} thread=${thread} id=${asWitness(person.id)} />
      </p>
      ${
        isMine && access !== "own"
          ? html`<select class="input" aria-label=${person.name} value=${access} onChange=${choose}>
              ${options.map(([value, name]) => html`<option value=${value}>${name}</option>`)}
            </select>`
          : html`<span class="muted">${ACCESS[access]}</span>`
      }
      ${isMine && access && conversation.shared && html`<${Menu} label="Presence options" items=${absenceItems(thread, asWitness(person.id))} />`}
    </li>`;
  };

  const listed = isMine ? everyone && [members[0], ...everyone.filter(({ id }) => id !== members[0].id)] : members;
  return html`<${Dialog} title=${isMine ? "Share" : "In this room"} onClose=${closeSheet}>
    ${listed ? html`<ul class="rows" aria-label="People">${listed.map(row)}</ul>` : html`<${Pending} error=${error} />`}
    ${
      isMine &&
      html`<${Switch} label="Newcomers see the past" value=${showsPast} onChange=${setShowsPast}
        hint=${html`Whoever you add now sees ${showsPast ? "all but the whispers, on every branch" : "only what is said from then on"}.${" "}
          ${conversation.project && "They can read its project’s documents too. "}
          ${isAdministrator.value && html`<a href="/people">Invite someone new</a>`}`} />`
    }
    ${
      everyone?.some((person) => person.role === "managed" && members.some((member) => member.id === person.id)) &&
      html`<p class="hint">A managed account is here, so the model is given the house’s instructions.${" "}
      ${isMine && !isAdministrator.value && "Your own system prompt, scenario and note are left out."}</p>`
    }
    ${
      isMine
        ? html`<${Choice} label="The model answers" hint=${ANSWERS[answers][1]} value=${answers}
            choices=${Object.entries(ANSWERS).map(([value, [name]]) => [value, name])}
            onChange=${(/** @type {typeof answers} */ value) => chooseAnswers(id, value)} />`
        : html`<p class="hint">${ANSWERS[answers][1]}</p>`
    }
  <//>`;
}
