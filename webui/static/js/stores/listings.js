// The lists of conversations, and what can be done to one as a whole.

import { signal } from "@preact/signals";
import { plural } from "../rendering/format.js";
import { archive, conversations } from "../services/api.js";
import { download } from "../services/files.js";
import { newId } from "../services/http.js";
import { ListingList } from "./listing-list.js";
import { attempt, attempting, notify } from "./notices.js";
import { navigate, opening, routedId } from "./route.js";

/** @import { Hit, Listing, SearchFilters } from "../services/shapes.js" */

const HITS_PER_PAGE = 30;
const MOST_AT_ONCE = 1000;

/** The sidebar's own list. */
export const unfiled = new ListingList({ project: "", archived: false });
const lists = new Set([unfiled]);
/** Counts changes, for views that fetch a list of their own. */
export const revision = signal(0);

/** @param {Pick<Listing, "title" | "kind">} listing */
export const titleOf = ({ title, kind }) => title || (kind === "notepad" ? "New notepad" : "New chat");

export const loadListings = () => Promise.all([...lists].map((list) => list.load()));

/** @param {ListingList} list It is kept current until the function that this returns is called. */
export function follow(list) {
  lists.add(list);
  attempt(() => list.load());
  return () => void lists.delete(list);
}

/** @type {(listing: Listing) => boolean} */
const isOpen = ({ id }) => id === routedId.value;
/** The list that shows the open conversation. */
const neighbours = () => ([...lists].find(({ shown }) => shown.value?.some(isOpen)) ?? unfiled).shown.value ?? [];

/** @param {{ changed: Listing[], removed: string[] }} event */
export function takeListings(event) {
  const open = neighbours().find(isOpen);
  if (open && open.access !== "own" && event.removed.includes(open.id)) {
    notify({ text: `“${titleOf(open)}” is no longer shared with you.` });
  }
  for (const list of lists) list.take(event);
  if (event.removed.includes(routedId.value ?? "")) navigate("/", { replace: true });
  revision.value++;
}

const change = attempting(conversations.change);

/** @type {(id: string, title: string) => Promise<unknown>} */
export const rename = (id, title) => change(id, { title });

/** @param {Listing} listing */
export const togglePin = ({ id, pinned }) => change(id, { pinned: !pinned });

/** @param {string} id */
export const restore = (id) => change(id, { trashed: false });

/**
 * Changes one field of each, ends any selecting, and offers to undo the change.
 * @type {(listings: Listing[], field: "project" | "archived" | "trashed", value: unknown, where: string) => Promise<unknown>}
 */
export function changeMany(listings, field, value, where) {
  /** @type {(some: Listing[], to: unknown) => Promise<void>} */
  const set = async (some, to) => {
    for (let start = 0; start < some.length; start += MOST_AT_ONCE) {
      await conversations.changeMany({ ids: some.slice(start, start + MOST_AT_ONCE).map(({ id }) => id), [field]: to });
    }
  };
  const undo = async () => {
    for (const before of new Set(listings.map((each) => each[field]))) {
      await set(
        listings.filter((each) => each[field] === before),
        before,
      );
    }
  };
  const what = listings.length > 1 ? `${plural(listings.length, "conversation")} are` : `“${titleOf(listings[0])}” is`;
  return attempt(async () => {
    await set(listings, value);
    for (const list of lists) list.select(null);
    notify({ text: `${what} ${where}.`, undo: () => attempt(undo) });
    return true;
  });
}

/** @type {(listings: Listing[], archived: boolean) => Promise<unknown>} */
export const setArchived = (listings, archived) =>
  changeMany(listings, "archived", archived, archived ? "in the archive" : "out of the archive");

/** @param {Listing[]} listings */
export async function moveToTrash(...listings) {
  if ((await changeMany(listings, "trashed", true, "in the trash")) && listings.some(isOpen)) navigate("/");
}

export const destroy = attempting(conversations.destroy);
export const emptyTrash = attempting(conversations.emptyTrash);
export const listTrash = () => conversations.list({ trashed: true, limit: 1000 });
export const trashDetails = conversations.trash;

/** @type {(q: string, pages: number, filters: SearchFilters) => Promise<{ q: string, hits: Hit[], hasMore: boolean }>} */
export async function search(q, pages, filters) {
  const limit = HITS_PER_PAGE + 1; // one more shows whether there are more
  const fetches = Array.from({ length: pages }, (_, page) =>
    conversations.search({ q, offset: page * HITS_PER_PAGE, limit, ...filters }),
  );
  const found = await Promise.all(fetches);
  return { q, hits: found.flatMap((hits) => hits.slice(0, HITS_PER_PAGE)), hasMore: found[pages - 1].length === limit };
}

export const newNotepad = opening(() => conversations.create({ id: newId(), kind: "notepad" }));
export const newTemporaryChat = opening(conversations.beginTemporary);

/** @param {number} step Places to move down the list. */
export function openNeighbour(step) {
  const all = neighbours();
  const next = all[all.findIndex(isOpen) + step];
  if (next) navigate(`/c/${next.id}`);
}

export const EXPORT_FORMATS = [
  { format: "json", name: "JSON", note: "Everything, with every branch. Fireside imports it whole." },
  { format: "markdown", name: "Markdown", note: "The messages as shown, for reading." },
  { format: "sillytavern", name: "SillyTavern", note: "A JSONL chat, with alternatives as swipes." },
  { format: "epub", name: "EPUB", note: "Each scene as an e-book." },
];

/** @type {(format: string, id?: string) => void} */
export const exportAs = (format, id) => download(archive.exportUrl(format, id));
