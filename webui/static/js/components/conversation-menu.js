import { html } from "htm/preact";
import { Archive, ArchiveRestore, FolderInput, LogOut, Pencil, Pin, PinOff, Trash2 } from "lucide";
import { namesTemporary } from "../services/temporary.js";
import { moveToTrash, rename, setArchived, titleOf, togglePin } from "../stores/listings.js";
import { leave } from "../stores/room.js";
import { MoveDialog } from "./projects/moving.js";
import { AskName, Confirm } from "./ui/dialog.js";
import { Menu } from "./ui/menu.js";

/** @import { Listing } from "../services/shapes.js" */
/** @import { Item } from "./ui/menu.js" */

/** @param {{ listing: Listing, label: string, extra?: (Item | false)[] }} props */
export function ConversationMenu({ listing, label, extra = [] }) {
  const isMine = listing.access === "own";
  const isListed = !namesTemporary(listing.id);
  const renaming = html`<${AskName} title="Rename" name=${listing.title}
    onSave=${(/** @type {string} */ title) => rename(listing.id, title)} />`;
  const moving = html`<${MoveDialog} listings=${[listing]} />`;
  const leaving = html`<${Confirm} title="Leave “${titleOf(listing)}”?" action="Leave" onConfirm=${() => leave(listing.id)}>
    Only its owner can let you in again. What you said stays.
  <//>`;
  const items = [
    isMine && isListed && { label: "Rename", icon: Pencil, opens: renaming },
    isListed && {
      label: listing.pinned ? "Unpin" : "Pin",
      icon: listing.pinned ? PinOff : Pin,
      run: () => togglePin(listing),
    },
    isListed && { label: "Move to a project", icon: FolderInput, opens: moving },
    isListed && {
      label: listing.archived ? "Unarchive" : "Archive",
      icon: listing.archived ? ArchiveRestore : Archive,
      run: () => setArchived([listing], !listing.archived),
    },
    ...extra,
    !isMine && { label: "Leave", icon: LogOut, danger: true, opens: leaving },
    isMine &&
      isListed &&
      !listing.trashed && { label: "Move to the trash", icon: Trash2, danger: true, run: () => moveToTrash(listing) },
  ];
  return html`<${Menu} label=${label} items=${items} />`;
}
