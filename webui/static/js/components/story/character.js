import { html } from "htm/preact";
import { Plus } from "lucide";
import { isManaged } from "../../stores/session.js";
import { Fold, NumberField, TextField } from "../ui/fields.js";
import { Icon } from "../ui/icon.js";
import { AttachedBooks, CountedField, formBinding, LineField, NoteFields } from "./fields.js";
import { LorebookForm } from "./lorebook.js";
import { Scripts } from "./scripts.js";

/** @import { Content } from "../../services/shapes.js" */
/** @import { Bound } from "./fields.js" */

/** @param {Bound<Content>} form */
export function PersonaForm(form) {
  if (isManaged.value) return null;
  return html`<${CountedField} label="Description" rows=${5} hint="What the characters know of you."
    ...${formBinding(form)("description")} />`;
}

/** @param {Bound<Content>} form */
export function CharacterForm(form) {
  const bind = formBinding(form, {
    creator_notes: "",
    talkativeness: 0.5,
    lore: {},
    scripts: [],
    alternate_greetings: [],
    group_only_greetings: [],
  });
  return html`
    <${CountedField} label="Description" rows=${5} ...${bind("description")}
      hint="Who they are. {{char}} stands for their name, and {{user}} for yours." />
    <${CountedField} label="Personality" hint="Their temper, in a few words." ...${bind("personality")} />
    <${CountedField} label="Scenario" hint="Where the story starts." ...${bind("scenario")} />
    <${CountedField} label="Greeting" rows=${3} hint="The first message. It sets the style." ...${bind("first_mes")} />
    <div>
      <${Fold} title="More greetings">
        <${Greetings} name="Alternate greeting" hint="A swipe of the first message." ...${bind("alternate_greetings")} />
        <${Greetings} name="Group greeting" hint="Offered first in a group." ...${bind("group_only_greetings")} />
      <//>
      <${Fold} title="Examples and instructions">
        <${CountedField} label="Example dialogue" rows=${4} hint="Begin each example with <START>." ...${bind("mes_example")} />
        <${CountedField} label="System prompt" hint="Replaces the usual one, which is {{original}}." ...${bind("system_prompt")} />
        <${CountedField} label="Post-history instructions" hint="Read after the last message."
          ...${bind("post_history_instructions")} />
        <${NoteFields} label="Depth prompt" hint="A reminder among the recent messages." ...${bind("depth_prompt")} />
        <${NumberField} label="Talkativeness" min=${0} max=${1} slider=${[0, 1, 0.05]} ...${bind("talkativeness")}
          hint="In a group: at 0 they speak only when named, and at 1 in every round." />
      <//>
      <${Fold} title="Lore in the card"><${LorebookForm} ...${bind("lore")} /><//>
      <${Fold} title="Attached lorebooks"><${AttachedBooks} ...${bind("lorebooks")} /><//>
      <${Fold} title="Regex scripts"><${Scripts} ...${bind("scripts")} /><//>
      <${Fold} title="About the card">
        <${LineField} label="Nickname" hint="Used in the story in place of the name." ...${bind("nickname")} />
        <${LineField} label="Creator" ...${bind("creator")} />
        <${LineField} label="Version" ...${bind("character_version")} />
        <${TextField} label="Creator’s notes" rows=${3} hint="For readers. The model never sees them." ...${bind("creator_notes")} />
      <//>
    </div>
  `;
}

/** @param {Bound<string[]> & { name: string, hint: string }} props */
function Greetings({ name, hint, value, onChange }) {
  const fields = value.map((text, index) => {
    const remove = html`${hint} <button class="link" onClick=${() => onChange(value.toSpliced(index, 1))}>Remove</button>`;
    return html`<${CountedField} label="${name} ${index + 1}" hint=${remove} value=${text}
      onChange=${(/** @type {string} */ next) => onChange(value.with(index, next))} />`;
  });
  return html`${fields}
    <div><button class="button" onClick=${() => onChange([...value, ""])}><${Icon} of=${Plus} />${name}</button></div>`;
}
