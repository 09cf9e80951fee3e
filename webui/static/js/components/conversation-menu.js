import { html } from "htm/preact";
import { Archive, ArchiveRestore, FolderInput, LogOut, Pencil, Pin, PinOff, Trash2 } from "lucide";
import { useState } from "preact/hooks";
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
  const [asking, setAsking] = useState(/** @type {"name" | "move" | "leave" | null} */ (null));
  const close = () => setAsking(null);
  const isMine = listing.access === "own";
  const isListed = !namesTemporary(listing.id);
  const items = [
    isMine && isListed && { label: "Rename", icon: Pencil, run: () => setAsking("name") },
    isListed && {
      label: listing.pinned ? "Unpin" : "Pin",
      icon: listing.pinned ? PinOff : Pin,
      run: () => togglePin(listing),
    },
    isListed && { label: "Move to a project", icon: FolderInput, run: () => setAsking("move") },
    isListed && {
      label: listing.archived ? "Unarchive" : "Archive",
      icon: listing.archived ? ArchiveRestore : Archive,
      run: () => setArchived([listing], !listing.archived),
    },
    ...extra,
    !isMine && { label: "Leave", icon: LogOut, danger: true, run: () => setAsking("leave") },
    isMine &&
      isListed &&
      !listing.trashed && { label: "Move to the trash", icon: Trash2, danger: true, run: () => moveToTrash(listing) },
  ];
  return html`
    <${Menu} label=${label} items=${items} />
    ${asking === "move" && html`<${MoveDialog} listings=${[listing]} onClose=${close} />`}
    ${
      asking === "name" &&
      html`<${AskName} title="Rename" name=${listing.title} onClose=${close}
        onSave=${(/** @type {string} */ title) => rename(listing.id, title)} />`
    }
    ${
      asking === "leave" &&
      html`<${Confirm} title="Leave “${titleOf(listing)}”?" action="Leave" onConfirm=${() => leave(listing.id)} onClose=${close}>
        Only its owner can let you in again. What you said stays.
      <//>`
    }
  `;
}
