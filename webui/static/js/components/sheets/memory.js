// The summary that stands in for dropped messages.

import { html } from "htm/preact";
import { closeSheet } from "../../stores/view.js";
import { Dialog } from "../ui/dialog.js";
import { TextField } from "../ui/fields.js";

/** @import { Thread } from "../../stores/thread.js" */

const NO_SUMMARY = "Nothing has been summarised yet.";

/** @param {{ thread: Thread }} props */
export function Summary({ thread }) {
  const edited = thread.editedSummary;
  const finish = () => {
    edited.value = null;
    closeSheet();
  };
  const save = async () => (await thread.saveSummary(edited.value ?? "")) && finish();
  const summary = thread.tree.conversation.value?.memory.summary ?? "";
  if (thread.tree.access.value !== "own") {
    return html`<${Dialog} title="Running summary" wide onClose=${closeSheet}><p dir="auto">${summary || NO_SUMMARY}</p><//>`;
  }
  return html`<${Dialog} title="Running summary" wide onClose=${closeSheet}>
    <${TextField} label="Summary" rows=${8} placeholder=${NO_SUMMARY}
      hint="The model reads this in place of the messages that no longer fit. Correct it, or add what must not be forgotten."
      value=${edited.value ?? summary} onChange=${(/** @type {string} */ text) => (edited.value = text)} />
    <div class="buttons">
      <button class="button" onClick=${finish}>Cancel</button>
      <button class="button primary" disabled=${edited.value === null} onClick=${save}>Save</button>
    </div>
  <//>`;
}
