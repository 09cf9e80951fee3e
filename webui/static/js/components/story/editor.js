import { html } from "htm/preact";
import { ImagePlus } from "lucide";
import { useEffect } from "preact/hooks";
import { isBorrowed, offerOf } from "../../stores/house.js";
import { changeEdit, choosePortrait, discardEdit, editing, isChanged, saveEdit } from "../../stores/library.js";
import { isManaged } from "../../stores/session.js";
import { Dialog } from "../ui/dialog.js";
import { Icon } from "../ui/icon.js";
import { CharacterForm, PersonaForm } from "./character.js";
import { formBinding, LineField, TagsField, TokenCount } from "./fields.js";
import { LorebookForm } from "./lorebook.js";
import { Portrait } from "./portrait.js";

/** @import { Content } from "../../services/shapes.js" */
/** @import { Edit } from "../../stores/library.js" */

const FORMS = { character: CharacterForm, persona: PersonaForm, lorebook: LorebookForm };
const ALWAYS_READ = ["description", "personality", "scenario", "system_prompt", "post_history_instructions"];

/** Whatever of the library is being edited. Nothing is stored until Save. */
export function ItemEditor() {
  const edit = editing.value;
  useEffect(() => {
    if (!edit || !isChanged(edit)) return;
    const askFirst = (/** @type {Event} */ event) => event.preventDefault();
    addEventListener("beforeunload", askFirst);
    return () => removeEventListener("beforeunload", askFirst);
  }, [edit]);
  if (!edit) return null;
  const { kind, content, isNew } = edit;
  const form = { value: content, onChange: (/** @type {Content} */ next) => changeEdit({ content: next }) };
  const bind = formBinding(form);
  const alwaysRead = kind === "character" ? ALWAYS_READ.flatMap((name) => content[name] || []).join("\n") : "";
  const isLocked = isManaged.value && kind !== "persona";
  const whose = isBorrowed(edit) ? `${offerOf(edit)?.owner_name}’s` : isLocked ? "The" : "Edit the";
  const save = html`<button class="button primary" disabled=${!content.name || edit.isSaving} onClick=${() => saveEdit(edit)}>
    ${isBorrowed(edit) ? "Save as my copy" : "Save"}
  </button>`;
  return html`<${Dialog} title="${isNew ? "New" : whose} ${kind}" wide onClose=${discardEdit}>
    <fieldset class="unboxed" disabled=${isLocked || edit.isSaving}>
      <div class="identity">
        ${kind !== "lorebook" && html`<${PortraitField} edit=${edit} />`}
        <div class="stack grows">
          <${LineField} label="Name" ...${bind("name")} />
          ${kind === "character" && html`<${TagsField} ...${bind("tags")} />`}
        </div>
      </div>
      <${FORMS[/** @type {keyof typeof FORMS} */ (kind)]} ...${form} />
    </fieldset>
    <div class="buttons sheet-foot">
      <p class="hint in-every-prompt"><${TokenCount} text=${alwaysRead} /><span> in every prompt</span></p>
      <button class="button" onClick=${discardEdit}>${isLocked ? "Done" : "Cancel"}</button>
      ${!isLocked && save}
    </div>
  <//>`;
}

/** @param {{ edit: Edit }} props */
function PortraitField({ edit: { content, portrait } }) {
  return html`<div class="portrait-field">
    <button aria-label="Choose a portrait" title="Choose a portrait" onClick=${choosePortrait}>
      <${Portrait} of=${{ name: content.name, portrait }} /><${Icon} of=${ImagePlus} />
    </button>
    ${portrait && html`<button class="link hint" onClick=${() => changeEdit({ portrait: null, picture: undefined })}>Remove</button>`}
  </div>`;
}
