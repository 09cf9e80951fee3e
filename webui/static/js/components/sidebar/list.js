// A list of conversations, in the sidebar or on a page. Its rows can be dragged, and selected to act on many.

import { html } from "htm/preact";
import { Archive, ArchiveRestore, FolderInput, ListChecks, NotebookPen, Trash2, Users, X } from "lucide";
import { useEffect, useMemo, useState } from "preact/hooks";
import { count, period } from "../../rendering/format.js";
import { ListingList } from "../../stores/listing-list.js";
import { follow, moveToTrash, setArchived, titleOf } from "../../stores/listings.js";
import { routedId } from "../../stores/route.js";
import { ConversationMenu } from "../conversation-menu.js";
import { dragging, MoveDialog } from "../projects/moving.js";
import { Icon, IconButton } from "../ui/icon.js";

/** @import { Listing } from "../../services/shapes.js" */

/** @type {(place: { archived: boolean, project?: string }, step?: number) => ListingList} */
export function useListings(place, step) {
  const list = useMemo(() => new ListingList(place, step), [place.archived, place.project]);
  useEffect(() => follow(list), [list]);
  return list;
}

/** @param {{ list: ListingList, empty?: string, label?: string }} props With a `label` it has no headings. */
export function ConversationList({ list, empty, label }) {
  const selected = list.selected.value && new Set(list.selected.value);
  const groups = Map.groupBy(
    list.shown.value ?? [],
    (each) => label ?? (each.pinned ? "Pinned" : period(each.updated)),
  );
  const row = (/** @type {Listing} */ listing) => html`<${Row} key=${listing.id} list=${list} listing=${listing}
    open=${listing.id === routedId.value} ticked=${selected?.has(listing)} />`;
  return html`
    ${selected && html`<${SelectionBar} list=${list} />`}
    ${empty && list.shown.value?.length === 0 && html`<p class="hint">${empty}</p>`}
    ${[...groups].map(
      ([heading, members]) => html`<div key=${heading}>
        ${!label && html`<h2>${heading}</h2>`}
        <ul aria-label=${heading}>${members.map(row)}</ul>
      </div>`,
    )}
    ${list.hasMore.value && html`<button class="row muted" onClick=${list.loadMore}>Show older</button>`}
  `;
}

/** @param {{ list: ListingList, listing: Listing, open: boolean, ticked?: boolean }} props */
function Row({ list, listing, open, ticked }) {
  return useMemo(() => {
    const title = titleOf(listing);
    const words = html`
      ${listing.kind === "notepad" && html`<${Icon} of=${NotebookPen} />`}
      ${listing.shared && html`<${Icon} of=${Users} />`}
      <span class="clipped" dir="auto">${title}</span>
      ${listing.replying && html`<span class="ember" role="img" aria-label="Replying" />`}
    `;
    const drag = dragging(() => (ticked && list.selected.value) || [listing]);
    if (ticked !== undefined) {
      const toggle = (/** @type {MouseEvent} */ event) => list.toggle(listing.id, event.shiftKey);
      return html`<li><label class="row" draggable=${true} ...${drag}>
        <input type="checkbox" checked=${ticked} onClick=${toggle} />${words}
      </label></li>`;
    }
    const select = { label: "Select", icon: ListChecks, run: () => list.select([listing]) };
    return html`<li class="listing">
      <a class="row" href="/c/${listing.id}" aria-current=${open ? "page" : undefined} ...${drag}>${words}</a>
      <${ConversationMenu} listing=${listing} label="Options for ${title}" extra=${[select]} />
    </li>`;
  }, [listing, open, ticked]);
}

/** @param {{ list: ListingList }} props */
function SelectionBar({ list }) {
  const [moving, setMoving] = useState(false);
  const [selected, shown] = [list.selected.value ?? [], list.shown.value ?? []];
  const [isAll, isArchive] = [selected.length === shown.length, shown[0]?.archived];
  const end = () => list.select(null);
  const box = useMemo(() => (/** @type {HTMLElement | null} */ element) => element?.focus(), []);
  const action = (/** @type {() => unknown} */ run) => ({ disabled: !selected.length, onClick: run });
  return html`<div class="selection-bar" role="group" aria-label="Selection">
    <input ref=${box} type="checkbox" aria-label="Select all" checked=${isAll}
      indeterminate=${!isAll && !!selected.length} onClick=${() => list.select(isAll ? [] : shown)} />
    <span class="grows" role="status">${count(selected.length)}<span class="unseen"> selected</span></span>
    <${IconButton} icon=${FolderInput} label="Move to a project" ...${action(() => setMoving(true))} />
    <${IconButton} icon=${isArchive ? ArchiveRestore : Archive} label=${isArchive ? "Unarchive" : "Archive"}
      ...${action(() => setArchived(selected, !isArchive))} />
    <${IconButton} icon=${Trash2} label="Move to the trash" ...${action(() => moveToTrash(...selected))} />
    <${IconButton} icon=${X} label="Stop selecting" onClick=${end} />
    ${moving && html`<${MoveDialog} listings=${selected} onClose=${() => setMoving(false)} />`}
  </div>`;
}
