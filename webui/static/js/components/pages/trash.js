import { html } from "htm/preact";
import { Trash2 } from "lucide";
import { useState } from "preact/hooks";
import { moment, plural } from "../../rendering/format.js";
import { destroy, emptyTrash, listTrash, restore, revision, titleOf, trashDetails } from "../../stores/listings.js";
import { Confirm } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Icon, IconButton } from "../ui/icon.js";
import { BackupNote } from "./backup-note.js";
import { Page } from "./page.js";

/** @import { Listing } from "../../services/shapes.js" */

export function TrashPage() {
  const { value: trashed, error } = useFetched(listTrash, [revision.value]);
  const erasable = useFetched(trashDetails, [revision.value]).value?.deleted_messages;
  const [deleting, setDeleting] = useState(/** @type {{ what: string, run: () => unknown } | null} */ (null));
  const all = { what: "Everything in the trash", run: emptyTrash };
  const row = (/** @type {Listing} */ listing) => {
    const one = { what: `“${titleOf(listing)}”`, run: () => destroy(listing.id) };
    return html`<li key=${listing.id}>
      <div class="grows">
        <a class="title-link" href="/c/${listing.id}" dir="auto">${titleOf(listing)}</a>
        <p class="hint">${moment(listing.updated)}</p>
      </div>
      <button class="button" onClick=${() => restore(listing.id)}>Restore</button>
      <${IconButton} icon=${Trash2} label="Delete for good" onClick=${() => setDeleting(one)} />
    </li>`;
  };
  const tools =
    !!(trashed?.length || erasable) &&
    html`<button class="button" onClick=${() => setDeleting(all)}>Empty the trash</button>`;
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
    ${
      deleting &&
      html`<${Confirm} title="Delete for good?" action="Delete" onConfirm=${deleting.run} onClose=${() => setDeleting(null)}>
        ${deleting.what} will be gone. This cannot be undone. <${BackupNote} />
      <//>`
    }
  <//>`;
}
