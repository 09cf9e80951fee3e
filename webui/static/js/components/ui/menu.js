import { html } from "htm/preact";
import { Ellipsis } from "lucide";
import { cloneElement } from "preact";
import { useState } from "preact/hooks";
import { Icon, IconButton } from "./icon.js";
import { WithPopover } from "./popover.js";

/** @import { VNode } from "preact" */
/** @import { Drawing } from "./icon.js" */
/** @typedef {{ label: string, icon: Drawing, danger?: boolean, run?: () => unknown, opens?: VNode }} Item */

/** @param {{ label: string, items: (Item | false)[] }} props The dialog that an item `opens` is given its `onClose`. */
export function Menu({ label, items }) {
  const [opened, setOpened] = useState(/** @type {Item | null} */ (null));
  const shown = items.filter((item) => !!item);
  const dialog = opened && (shown.find((item) => item.label === opened.label) ?? opened).opens; // with its latest props
  const row = (
    /** @type {Item} */ item,
  ) => html`<button role="menuitem" class=${item.danger ? "menu-item danger" : "menu-item"}
    onClick=${() => (item.run ? item.run() : setOpened(item))}><${Icon} of=${item.icon} />${item.label}</button>`;
  return html`
    <${WithPopover} role="menu" label=${label}><${IconButton} icon=${Ellipsis} label=${label} />${shown.map(row)}<//>
    ${dialog && cloneElement(dialog, { onClose: () => setOpened(null) })}
  `;
}
