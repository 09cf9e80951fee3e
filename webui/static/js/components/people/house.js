// What the house library adds to a character, a lorebook, a preset or a document collection.

import { html } from "htm/preact";
import { Copy, House, Undo2 } from "lucide";
import { isBorrowed, offer, offerOf, takeCopy, withdraw } from "../../stores/house.js";
import { isAdministrator, isManaged, session } from "../../stores/session.js";
import { Menu } from "../ui/menu.js";

/** @import { Thing } from "../../stores/house.js" */

const OFFERABLE = ["character", "lorebook", "preset", "collection"];

/** @param {Thing} thing As the items of a menu. */
export function houseActions(thing) {
  if (!session.value.shared || !OFFERABLE.includes(thing.kind)) return [];
  if (!offerOf(thing)) return [{ label: "Offer to the house", icon: House, run: () => offer(thing) }];
  const copy = { label: "Take a copy", icon: Copy, run: () => takeCopy(thing) };
  const takeBack = { label: "Withdraw from the house", icon: Undo2, run: () => withdraw(thing) };
  if (!isBorrowed(thing)) return [takeBack];
  return isManaged.value ? [] : isAdministrator.value ? [copy, takeBack] : [copy];
}

/** @param {{ thing: Thing }} props Those actions within a hint. */
export function HouseLinks({ thing }) {
  return houseActions(thing).map(
    ({ label, run }) => html`${" "}<button class="link house" onClick=${run}>${label}</button>`,
  );
}

/** @param {{ thing: Thing, name: string }} props For what has no menu of its own. */
export function HouseMenu({ thing, name }) {
  const items = isBorrowed(thing) ? houseActions(thing) : [];
  return items.length > 0 && html`<${Menu} label="Options for ${name}" items=${items} />`;
}

/** @param {{ thing: Thing }} props */
export function HouseBadge({ thing }) {
  const offered = offerOf(thing);
  return (
    offered &&
    html`<span class="badge house clipped">${isBorrowed(thing) ? html`From <bdi>${offered.owner_name}</bdi>` : "Offered"}</span>`
  );
}
