import { html } from "htm/preact";
import { Download, History, Image, Images, MessageCircle, Package, Star, Trash2 } from "lucide";
import { count, moment, plural } from "../../rendering/format.js";
import { withoutMarkup, withoutOpenTag } from "../../rendering/markup-syntax.js";
import { isBorrowed } from "../../stores/house.js";
import { destroyItems, editItem, exportItem, listScenes, setFavourite } from "../../stores/library.js";
import { titleOf } from "../../stores/listings.js";
import { startScene } from "../../stores/scene.js";
import { HouseBadge, houseActions } from "../people/house.js";
import { Dialog, WithDialog } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Icon, IconButton } from "../ui/icon.js";
import { Menu } from "../ui/menu.js";
import { useGrowing } from "../ui/more.js";
import { Assets } from "./assets.js";
import { ConfirmDelete } from "./bulk.js";
import { Portrait } from "./portrait.js";

/** @import { CatalogueItem as Item } from "../../services/shapes.js" */

/** @param {string} name So that cards with no portrait can still be told apart. */
const colourOf = (name) =>
  `oklch(0.68 0.13 ${[...name].reduce((hue, letter) => (hue * 31 + letter.charCodeAt(0)) % 360, 0)})`;

/** @param {{ item: Item, selected?: boolean, onToggle: (id: string, asRange: boolean) => void }} props */
export function Tile({ item, selected, onToggle }) {
  const { id, name, kind, blurb, scenes, favourite } = item;
  const isCharacter = kind === "character";
  const isOwn = !isBorrowed(item);
  const deleting = html`<${ConfirmDelete} items=${[item]} onConfirm=${() => destroyItems([item])} />`;
  const items = [
    isCharacter && isOwn && { label: "Expressions and assets", icon: Images, opens: html`<${Assets} item=${item} />` },
    isCharacter && { label: "Export as PNG", icon: Image, run: () => exportItem(item, "png") },
    isCharacter && { label: "Export as CHARX", icon: Package, run: () => exportItem(item, "charx") },
    { label: "Export as JSON", icon: Download, run: () => exportItem(item, "json") },
    ...houseActions(item),
    isOwn && { label: "Delete", icon: Trash2, danger: true, opens: deleting },
  ];
  const isSelecting = selected !== undefined;
  const cover = isSelecting
    ? { role: "checkbox", "aria-checked": selected, "aria-label": name, "data-repeats": true }
    : { "aria-label": `${isOwn ? "Edit" : "Open"} ${name}` };
  const onCover = (/** @type {MouseEvent} */ { shiftKey }) => (isSelecting ? onToggle(id, shiftKey) : editItem(item));
  return html`<li class="card">
    <button class="cover" ...${cover} onClick=${onCover}>
      ${kind !== "lorebook" && html`<${Portrait} of=${{ ...item, colour: colourOf(name) }} />`}
      <strong class="clipped" dir="auto">${name}</strong>
    </button>
    <${HouseBadge} thing=${item} />
    <p class="hint" dir="auto">${withoutMarkup(withoutOpenTag(blurb))}</p>
    <${IconButton} icon=${Star} class="star" label="Favourite: ${name}" title="Favourite" aria-pressed=${favourite}
      inert=${isSelecting} onClick=${() => setFavourite([item], !favourite)} />
    <div class="buttons" inert=${isSelecting}>
      ${
        isCharacter &&
        html`<button class="button plain" aria-label="Chat with ${name}" onClick=${() => startScene([id])}>
          <${Icon} of=${MessageCircle} /><span>Chat</span>
        </button>`
      }
      ${
        scenes > 0 &&
        html`<${WithDialog}>
          <button class="icon-button counted" aria-label="${plural(scenes, "scene")} with ${name}"
            title=${plural(scenes, "scene")}><${Icon} of=${History} />${count(scenes)}</button>
          <${Scenes} item=${item} />
        <//>`
      }
      <${Menu} label="Options for ${name}" items=${items} />
    </div>
  </li>`;
}

/** @param {{ item: Item, onClose: () => void }} props */
function Scenes({ item, onClose }) {
  const { value: listings, error } = useFetched(() => listScenes(item), []);
  const [drawn, more] = useGrowing(listings ?? [], "");
  return html`<${Dialog} title="Scenes with ${item.name}" onClose=${onClose}>
    ${!listings && html`<${Pending} error=${error} />`}
    <ul class="past-scenes">
      ${drawn.map(
        (listing) => html`<li key=${listing.id}><a href="/c/${listing.id}">
          <bdi class="clipped grows">${titleOf(listing)}</bdi><span class="hint nowrap">${moment(listing.updated)}</span>
        </a></li>`,
      )}
    </ul>
    ${more}
  <//>`;
}
