// What can be done to many things of the library at once.

import { html } from "htm/preact";
import { Download, Drama, Star, StarOff, Tags, Trash2, X } from "lucide";
import { useMemo, useState } from "preact/hooks";
import { count, plural } from "../../rendering/format.js";
import { isBorrowed } from "../../stores/house.js";
import { destroyItems, exportItems, retag, setFavourite } from "../../stores/library.js";
import { startScene } from "../../stores/scene.js";
import { BackupNote } from "../pages/backup-note.js";
import { Confirm, FormDialog } from "../ui/dialog.js";
import { IconButton } from "../ui/icon.js";
import { useGrowing } from "../ui/more.js";
import { TagsField } from "./fields.js";
import { MAX_PICKS } from "./picker.js";
import { TagChip, tagsOf } from "./tags.js";

/** @import { CatalogueItem as Item } from "../../services/shapes.js" */
/** @import { Drawing } from "../ui/icon.js" */

/** @param {{ items: Item[], all: Item[], onSelect: (ids: Set<string>) => void, onStop: () => void }} props */
export function BulkBar({ items, all, onSelect, onStop }) {
  const [asking, setAsking] = useState(/** @type {"tags" | "delete" | null} */ (null));
  const [busy, setBusy] = useState(false);
  const close = () => setAsking(null);
  const work = async (/** @type {Promise<unknown>} */ job) => {
    setBusy(true);
    await job;
    setBusy(false);
  };
  /** @type {(icon: Drawing, label: string, run: () => unknown, can?: boolean) => unknown} */
  const action = (icon, label, run, can = true) => {
    const off = busy || !items.length || !can; // not disabled, which would drop the focus
    return html`<${IconButton} icon=${icon} label=${label} aria-disabled=${off} onClick=${() => off || run()} />`;
  };
  const areCards = all[0]?.kind === "character";
  const areOwn = !items.some(isBorrowed);
  const starred = items.length > 0 && items.every(({ favourite }) => favourite);
  const isAll = items.length === all.length;
  return html`<section class="bulk-bar" aria-label="Selection">
    <strong role="status">${busy ? "Working…" : `${count(items.length)} selected`}</strong>
    <button class="link" onClick=${() => onSelect(new Set(isAll ? [] : all.map(({ id }) => id)))}>
      ${isAll ? "Select none" : `Select all ${count(all.length)}`}
    </button>
    <div class="buttons grows">
      ${areCards && action(Drama, "Begin a scene with these", () => startScene(items.map(({ id }) => id)), items.length <= MAX_PICKS.character)}
      ${action(starred ? StarOff : Star, starred ? "Remove from favourites" : "Add to favourites", () => work(setFavourite(items, !starred)))}
      ${areCards && action(Tags, "Change tags", () => setAsking("tags"), areOwn)}
      ${action(Download, "Export as a ZIP", () => work(exportItems(items)))}
      ${action(Trash2, "Delete the selected", () => setAsking("delete"), areOwn)}
      <${IconButton} icon=${X} label="Stop selecting" onClick=${onStop} />
    </div>
    ${asking === "tags" && html`<${Retag} items=${items} onSave=${work} onClose=${close} />`}
    ${asking === "delete" && html`<${ConfirmDelete} items=${items} onConfirm=${() => work(destroyItems(items))} onClose=${close} />`}
  </section>`;
}

/** @param {{ items: Item[], onConfirm: () => unknown, onClose: () => void }} props */
export function ConfirmDelete({ items, ...answers }) {
  const which = items.length === 1 ? `“${items[0].name}” leaves` : `${plural(items.length, items[0]?.kind)} leave`;
  return html`<${Confirm} title="Delete for good?" action="Delete" ...${answers}>
    ${which} the library and every scene. The messages stay. This cannot be undone. <${BackupNote} />
  <//>`;
}

/** @param {{ items: Item[], onSave: (job: Promise<unknown>) => void, onClose: () => void }} props */
function Retag({ items, onSave, onClose }) {
  const [added, setAdded] = useState(/** @type {string[]} */ ([]));
  const [removed, setRemoved] = useState(/** @type {string[]} */ ([]));
  const [tags, more] = useGrowing(
    useMemo(() => tagsOf(items), []),
    "",
  );
  const toggle = (/** @type {string} */ name) =>
    setRemoved(removed.includes(name) ? removed.filter((other) => other !== name) : [...removed, name]);
  const save = () => {
    onClose();
    onSave(retag(items, added, removed));
  };
  return html`<${FormDialog} title="Tags of ${plural(items.length, "character")}" canSave=${added.length + removed.length > 0} onSave=${save} onClose=${onClose}>
    <${TagsField} label="Add" value=${added} onChange=${setAdded} />
    ${
      tags.length > 0 &&
      html`<div class="field" role="group" aria-label="Remove">
        <strong>Remove</strong>
        <div class="tags wrapped struck">
          ${tags.map((tag) => html`<${TagChip} key=${tag.key} tag=${tag} pressed=${removed.includes(tag.name)} onClick=${() => toggle(tag.name)} />`)}
          ${more}
        </div>
      </div>`
    }
  <//>`;
}
