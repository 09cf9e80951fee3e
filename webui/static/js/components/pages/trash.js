import { html } from "htm/preact";
import { Trash2 } from "lucide";
import { moment, plural } from "../../rendering/format.js";
import { destroy, emptyTrash, listTrash, restore, revision, titleOf, trashDetails } from "../../stores/listings.js";
import { Confirm, WithDialog } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Icon, IconButton } from "../ui/icon.js";
import { BackupNote } from "./backup-note.js";
import { Page } from "./page.js";

/** @import { Listing } from "../../services/shapes.js" */

export function TrashPage() {
  const { value: trashed, error } = useFetched(listTrash, [revision.value]);
  const erasable = useFetched(trashDetails, [revision.value]).value?.deleted_messages;
  const row = (/** @type {Listing} */ listing) => html`<li key=${listing.id}>
    <div class="grows">
      <a class="title-link" href="/c/${listing.id}" dir="auto">${titleOf(listing)}</a>
      <p class="hint">${moment(listing.updated)}</p>
    </div>
    <button class="button" onClick=${() => restore(listing.id)}>Restore</button>
    <${WithDialog}>
      <${IconButton} icon=${Trash2} label="Delete for good" />
      ${confirming(`“${titleOf(listing)}”`, () => destroy(listing.id))}
    <//>
  </li>`;
  const tools =
    !!(trashed?.length || erasable) &&
    html`<${WithDialog}><button class="button">Empty the trash</button>${confirming("Everything in the trash", emptyTrash)}<//>`;
  return html`<${Page} title="Trash" tools=${tools}>
    ${!trashed && html`<${Pending} error=${error} />`}
    ${!!trashed?.length && html`<ul class="rows card" aria-label="In the trash">${trashed.map(row)}</ul>`}
    ${
      !!erasable &&
      html`<p class="card">Still stored: ${plural(erasable, "deleted message")}. Emptying the trash erases ${erasable === 1 ? "it" : "them"} too.</p>`
    }
    ${
      trashed?.length === 0 &&
      erasable === 0 &&
      html`<div class="empty">
        <${Icon} of=${Trash2} /><h2>The trash is empty</h2>
        <p>What you move here stays until you delete it for good.</p>
      </div>`
    }
  <//>`;
}

/** @type {(what: string, run: () => unknown) => unknown} */
const confirming = (what, run) => html`<${Confirm} title="Delete for good?" action="Delete" onConfirm=${run}>
  ${what} will be gone. This cannot be undone. <${BackupNote} />
<//>`;
