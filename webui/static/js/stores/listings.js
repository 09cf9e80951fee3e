// The list of conversations, and what can be done to one as a whole.

import { computed, signal } from "@preact/signals";
import { archive, conversations } from "../services/api.js";
import { download } from "../services/files.js";
import { newId } from "../services/http.js";
import { oneAtATime } from "./clicks.js";
import { attempt, notify } from "./notices.js";
import { navigate, routedId } from "./route.js";

/** @import { Hit, Listing } from "../services/shapes.js" */

const PAGE = 100;
const HITS_PER_PAGE = 30;

const known = signal(/** @type {Listing[] | null} */ (null));
const wanted = signal(PAGE);

const sorted = computed(
  () =>
    known.value
      ?.filter(({ trashed }) => !trashed)
      .sort((a, b) => Number(b.pinned) - Number(a.pinned) || b.updated - a.updated) ?? null,
);
export const listings = computed(() => sorted.value?.slice(0, wanted.value) ?? null);
export const hasMore = computed(() => (sorted.value?.length ?? 0) > wanted.value);
/** Counts changes, for views that fetch a list of their own. */
export const revision = signal(0);

/** @param {Pick<Listing, "title" | "kind">} listing */
export const titleOf = ({ title, kind }) => title || (kind === "notepad" ? "New notepad" : "New chat");

export async function loadListings() {
  const before = revision.value;
  /** @type {Listing[]} */
  const fetched = [];
  for (let offset = 0; offset < wanted.value && fetched.length >= offset; offset += PAGE) {
    const page = await conversations.list({ offset, limit: PAGE + 1 }); // one more shows whether there are more
    fetched.splice(offset, 1, ...page);
  }
  known.value = fetched;
  if (revision.value !== before) await loadListings(); // it crossed with an event, and may be the older of the two
}

export function loadMoreListings() {
  wanted.value += PAGE;
  return attempt(loadListings);
}

/** @param {{ changed: Listing[], removed: string[] }} event */
export function takeListings({ changed, removed }) {
  const open = known.value?.find(({ id }) => id === routedId.value);
  if (open && open.access !== "own" && removed.includes(open.id)) {
    notify({ text: `“${titleOf(open)}” is no longer shared with you.` });
  }
  const stale = new Set([...removed, ...changed.map(({ id }) => id)]);
  if (known.value) known.value = [...known.value.filter(({ id }) => !stale.has(id)), ...changed];
  if (removed.includes(routedId.value ?? "")) navigate("/", { replace: true });
  revision.value++;
}

/** @type {(id: string, change: Record<string, unknown>) => Promise<unknown>} */
const change = (id, fields) => attempt(() => conversations.change(id, fields));

/** @type {(id: string, title: string) => Promise<unknown>} */
export const rename = (id, title) => change(id, { title });

/** @param {Listing} listing */
export const togglePin = ({ id, pinned }) => change(id, { pinned: !pinned });

/** @param {string} id */
export const restore = (id) => change(id, { trashed: false });

/** @param {Listing} listing */
export async function moveToTrash(listing) {
  if (!(await change(listing.id, { trashed: true }))) return;
  if (routedId.value === listing.id) navigate("/");
  notify({ text: `“${titleOf(listing)}” is in the trash.`, undo: () => restore(listing.id) });
}

/** @param {string} id */
export const destroy = (id) => attempt(() => conversations.destroy(id));
export const emptyTrash = () => attempt(conversations.emptyTrash);
export const listTrash = () => conversations.list({ trashed: true, limit: 1000 });
export const trashDetails = conversations.trash;

/** @type {(q: string, pages: number) => Promise<{ q: string, hits: Hit[], hasMore: boolean }>} */
export async function search(q, pages) {
  const limit = HITS_PER_PAGE + 1; // one more shows whether there are more
  const fetches = Array.from({ length: pages }, (_, page) =>
    conversations.search({ q, offset: page * HITS_PER_PAGE, limit }),
  );
  const found = await Promise.all(fetches);
  return { q, hits: found.flatMap((hits) => hits.slice(0, HITS_PER_PAGE)), hasMore: found[pages - 1].length === limit };
}

export const newNotepad = oneAtATime(() =>
  attempt(async () => navigate(`/c/${(await conversations.create({ id: newId(), kind: "notepad" })).id}`)),
);

export const newTemporaryChat = oneAtATime(() =>
  attempt(async () => navigate(`/c/${(await conversations.beginTemporary()).id}`)),
);

/** @param {number} step Places to move down the list. */
export function openNeighbour(step) {
  const all = listings.value ?? [];
  const next = all[all.findIndex(({ id }) => id === routedId.value) + step];
  if (next) navigate(`/c/${next.id}`);
}

export const EXPORT_FORMATS = [
  { format: "json", name: "JSON", note: "Everything, with every branch. Fireside imports it whole." },
  { format: "markdown", name: "Markdown", note: "The messages as shown, for reading." },
  { format: "sillytavern", name: "SillyTavern", note: "A JSONL chat, with alternatives as swipes." },
];

/** @type {(format: string, id?: string) => void} */
export const exportAs = (format, id) => download(archive.exportUrl(format, id));
