// Characters, personas and lorebooks, and the one that is open in the editor.

import { signal } from "@preact/signals";
import { download, pickFiles } from "../services/files.js";
import { newId } from "../services/http.js";
import { library } from "../services/story.js";
import { attempt, notify } from "./notices.js";

/** @import { Content, Item, Kind } from "../services/story-shapes.js" */
/**
 * @typedef {{ kind: Kind, id: string, content: Content, portrait: string | null }} Version
 * @typedef {Version & { before: Version, isNew: boolean, picture?: File, onSaved?: (id: string) => void }} Edit
 */

/** Counts changes, for the views that fetch a list. */
export const libraryRevision = signal(0);
export const editing = signal(/** @type {Edit | null} */ (null));

export const listItems = library.list;
export const countTokens = library.countTokens;

/** @type {(item: Item, format: string) => void} */
export const exportItem = (item, format) => download(library.exportUrl(item, format));

/** @param {Item} item */
export async function destroyItem(item) {
  await attempt(() => library.destroy(item));
  libraryRevision.value++;
}

/** @type {(kind: Kind, onSaved?: (id: string) => void) => void} */
export function createItem(kind, onSaved) {
  const before = { kind, id: newId(), content: { name: "" }, portrait: null };
  editing.value = { ...before, before, isNew: true, onSaved };
}

/** @param {Pick<Item, "kind" | "id">} item */
export async function editItem(item) {
  const before = await attempt(() => library.get(item));
  if (before) editing.value = { ...before, before, isNew: false };
}

/** @param {Partial<Edit>} change */
export function changeEdit(change) {
  editing.value &&= { ...editing.value, ...change };
}

export async function choosePortrait() {
  const [picture] = await pickFiles();
  if (!picture) return;
  const reader = new FileReader(); // the page's policy allows a data: picture, but no blob:
  reader.onload = () => changeEdit({ picture, portrait: String(reader.result) });
  reader.readAsDataURL(picture);
}

/** @param {Edit} edit */
export async function saveEdit(edit) {
  await attempt(async () => {
    if (edit.content !== edit.before.content) await library.save(edit, edit.content);
    if (edit.portrait !== edit.before.portrait) await library.setPortrait(edit, edit.picture);
    editing.value = null;
    edit.onSaved?.(edit.id);
  });
  libraryRevision.value++;
}

/** @param {Edit} edit */
export const isChanged = ({ content, portrait, before }) => content !== before.content || portrait !== before.portrait;

export function discardEdit() {
  const edit = editing.value;
  editing.value = null;
  if (!edit || !isChanged(edit)) return;
  const undo = () => {
    editing.value = edit;
  };
  notify({ text: "Your changes were discarded.", undo });
}
