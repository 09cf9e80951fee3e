import { html } from "htm/preact";
import { ArrowUp, Plus, Trash2 } from "lucide";
import { useState } from "preact/hooks";
import { newId } from "../../services/http.js";
import { notify } from "../../stores/notices.js";
import { changeQuickReplies, quickReplies } from "../../stores/quick-replies.js";
import { isManaged } from "../../stores/session.js";
import { formBinding, LineField } from "../story/fields.js";
import { FormDialog } from "../ui/dialog.js";
import { Choice, Fold, TextField } from "../ui/fields.js";
import { Icon, IconButton } from "../ui/icon.js";

/** @import { QuickReply } from "../../services/shapes.js" */

const ACTIONS = Object.entries({ send: "Sends it", insert: "Adds it to the draft", direct: "Steers the last reply" });
const PLACES = Object.entries({ all: "Everywhere", scenes: "In scenes", chats: "In chats", none: "Nowhere" });

export function QuickReplySettings() {
  const [edited, setEdited] = useState(/** @type {QuickReply | null} */ (null));
  const row = (/** @type {QuickReply} */ reply, /** @type {number} */ place) => {
    const name = reply.label || reply.text;
    const without = (/** @type {QuickReply[]} */ all) => all.filter(({ id }) => id !== reply.id);
    const putAt = (/** @type {number} */ index) => changeQuickReplies((all) => without(all).toSpliced(index, 0, reply));
    const remove = async () => {
      if (await changeQuickReplies(without)) notify({ text: "Quick reply deleted.", undo: () => putAt(place) });
    };
    return html`<li key=${reply.id}>
      <button class="link grows clipped" onClick=${() => setEdited(reply)}><bdi>${name}</bdi></button>
      ${place > 0 && html`<${IconButton} icon=${ArrowUp} label="Move ${name} up" onClick=${() => putAt(place - 1)} />`}
      <${IconButton} icon=${Trash2} label="Delete ${name}" onClick=${remove} />
    </li>`;
  };
  const add = () => setEdited({ id: newId(), label: "", text: "", action: "send", shown_in: "all" });
  return html`<${Fold} title="Quick replies">
    <p class="hint">Buttons above the text box, in all your conversations.</p>
    <div class="listed">
      <ul class="rows quick-reply-list" aria-label="Your quick replies">${quickReplies.value.map(row)}</ul>
      <button class="button" onClick=${add}><${Icon} of=${Plus} />New quick reply</button>
    </div>
    ${edited && html`<${Editor} value=${edited} onChange=${setEdited} onClose=${() => setEdited(null)} />`}
  <//>`;
}

/** @param {{ value: QuickReply, onChange: (value: any) => void, onClose: () => void }} props */
function Editor({ value, onChange, onClose }) {
  const bind = formBinding({ value, onChange });
  const save = () =>
    changeQuickReplies((all) => {
      const place = all.findIndex(({ id }) => id === value.id);
      return place < 0 ? [...all, value] : all.with(place, value);
    });
  return html`<${FormDialog} title="Quick reply" canSave=${!!value.text.trim()} onSave=${save} onClose=${onClose}>
    <${TextField} label="Text" rows=${3} ...${bind("text")} />
    <${LineField} label="Label" hint="On the button, if the text is too long for it." ...${bind("label")} />
    <${Choice} label="A click" choices=${ACTIONS.filter(([action]) => action !== "direct" || !isManaged.value)} ...${bind("action")} />
    <${Choice} label="Shown" choices=${PLACES} ...${bind("shown_in")} />
  <//>`;
}
