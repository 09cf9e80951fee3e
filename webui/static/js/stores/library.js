// Characters, personas and lorebooks, and the one that is open in the editor.

import { signal } from "@preact/signals";
import { download, pickFiles, save } from "../services/files.js";
import { newId, Refusal } from "../services/http.js";
import { storedSignal } from "../services/local.js";
import { library } from "../services/story.js";
import { isBorrowed, offers, takeCopy } from "./house.js";
import { attempt, notify } from "./notices.js";

/** @import { CardAsset, Content, Item, Kind, WholeItem } from "../services/shapes.js" */
/**
 * @typedef {{ kind: Kind, id: string, content: Content, portrait: string | null, version?: string }} Version
 * @typedef {Version & { before: Version, isNew: boolean, isSaving?: boolean, picture?: File,
 *   onSaved?: (id: string) => void }} Edit
 */

/** Counts changes, for the views that fetch a list. */
export const libraryRevision = signal(0);
export const editing = signal(/** @type {Edit | null} */ (null));
export const libraryOrder = storedSignal("library-order", "name");
offers.subscribe(() => libraryRevision.value++);

export const listItems = library.list;
export const listScenes = library.scenes;
export const listAssets = library.assets;
export const countTokens = library.countTokens;

/** @type {(item: Item, format: string) => void} */
export const exportItem = (item, format) => download(library.exportUrl(item, format));

/** @param {Item[]} items */
export const exportItems = (items) => attempt(async () => save(await library.zipped(items), `${items[0].kind}s.zip`));

/** @type {<T>(change: () => Promise<T>) => Promise<T | undefined>} Part of it may hold even if it fails. */
async function revise(change) {
  const outcome = await attempt(change);
  libraryRevision.value++;
  return outcome;
}

/** @param {Item[]} items */
export const destroyItems = (items) => revise(() => library.destroy(items));
/** @type {(items: Item[], favourite: boolean) => Promise<unknown>} */
export const setFavourite = (items, favourite) => revise(() => library.change(items, { favourite }));

/** @type {(items: Item[], added: string[], removed: string[]) => Promise<unknown>} */
export const retag = (items, added, removed) =>
  revise(() => library.change(items, { add_tags: added, remove_tags: removed }));

/** @type {(item: Item, asset: CardAsset) => Promise<unknown>} */
export const destroyAsset = (item, asset) => revise(() => library.destroyAsset(item, asset));

/** @type {(item: Item, type: string) => Promise<void>} */
export async function addAssets(item, type) {
  for (const file of await pickFiles()) await revise(() => library.addAsset(item, type, file));
}

/** Returns the last one that was added. */
export async function addBackgrounds() {
  let last;
  for (const file of await pickFiles()) last = (await revise(() => library.addBackground(file))) ?? last;
  return last;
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

/** @type {(a: unknown, b: unknown) => boolean} */
const isSame = (a, b) => a === b || JSON.stringify(a) === JSON.stringify(b);

/** @param {Edit} edit */
export const isChanged = ({ content, portrait, before }) =>
  !isSame(content, before.content) || portrait !== before.portrait;

/**
 * If another tab has saved meanwhile, changes to different fields are merged. Changes to the same one make a copy.
 * @type {(edit: Edit, content?: Content, before?: Version) => Promise<WholeItem>}
 */
async function saveContent(edit, content = edit.content, before = edit.before) {
  try {
    return await library.save(edit, content, before.version);
  } catch (error) {
    if (!(error instanceof Refusal && error.code === "conflict" && before.version)) throw error;
  }
  const theirs = await library.get(edit);
  const changed = Object.entries(content).filter(([name, value]) => !isSame(value, before.content[name]));
  const merged = { ...theirs.content, ...Object.fromEntries(changed) };
  if (
    changed.every(([name, value]) => [value, before.content[name]].some((ours) => isSame(ours, theirs.content[name])))
  ) {
    return saveContent(edit, merged, theirs);
  }
  const copy = await library.save(
    { kind: edit.kind, id: newId() },
    { ...merged, name: `${merged.name.slice(0, 180)} (copy)` },
  );
  notify({
    text: `“${theirs.name}” was changed elsewhere meanwhile, so yours is saved as “${copy.name}”.`,
    error: true,
  });
  return copy;
}

/**
 * It stays open until all of it is saved. An edit of someone else's goes into a copy.
 * @type {(edit: Edit) => Promise<void>}
 */
export async function saveEdit(edit) {
  changeEdit({ isSaving: true });
  if (isBorrowed(edit)) {
    const id = await takeCopy(edit);
    changeEdit(id ? { id, before: { ...edit.before, id } } : { isSaving: false });
    return id && editing.value ? saveEdit(editing.value) : undefined;
  }
  const savedId = await attempt(async () => {
    let item = edit.before;
    if (!isSame(edit.content, item.content)) {
      item = await saveContent(edit);
      const { id, content, version } = item;
      changeEdit({ id, content, before: { ...edit.before, id, content, version } }); // in case the portrait fails
    }
    if (edit.portrait !== edit.before.portrait) await library.setPortrait(item, edit.picture);
    return item.id;
  });
  libraryRevision.value++;
  if (!savedId) return changeEdit({ isSaving: false });
  editing.value = null;
  edit.onSaved?.(savedId);
}

export function discardEdit() {
  const edit = editing.value;
  if (edit?.isSaving) return;
  editing.value = null;
  if (!edit || !isChanged(edit)) return;
  const undo = () => {
    editing.value = edit;
  };
  notify({ text: "Your changes were discarded.", undo });
}
