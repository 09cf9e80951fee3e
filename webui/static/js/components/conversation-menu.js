import { html } from "htm/preact";
import { LogOut, Pencil, Pin, PinOff, Trash2 } from "lucide";
import { useState } from "preact/hooks";
import { moveToTrash, rename, togglePin } from "../stores/listings.js";
import { leave } from "../stores/room.js";
import { AskName } from "./ui/dialog.js";
import { Menu } from "./ui/menu.js";

/** @import { Listing } from "../services/shapes.js" */
/** @import { Item } from "./ui/menu.js" */

/** @param {{ listing: Listing, label: string, extra?: (Item | false)[] }} props */
export function ConversationMenu({ listing, label, extra = [] }) {
  const [renaming, setRenaming] = useState(false);
  const isMine = listing.access === "own";
  const items = [
    isMine && { label: "Rename", icon: Pencil, run: () => setRenaming(true) },
    { label: listing.pinned ? "Unpin" : "Pin", icon: listing.pinned ? PinOff : Pin, run: () => togglePin(listing) },
    ...extra,
    !isMine && { label: "Leave", icon: LogOut, danger: true, run: () => leave(listing.id) },
    isMine &&
      !listing.trashed && { label: "Move to the trash", icon: Trash2, danger: true, run: () => moveToTrash(listing) },
  ];
  return html`
    <${Menu} label=${label} items=${items} />
    ${
      renaming &&
      html`<${AskName} title="Rename" name=${listing.title} onClose=${() => setRenaming(false)}
        onSave=${(/** @type {string} */ title) => rename(listing.id, title)} />`
    }
  `;
}
