import { html } from "htm/preact";
import { Ellipsis } from "lucide";
import { Icon, IconButton } from "./icon.js";
import { Popover, usePopover } from "./popover.js";

/** @import { Drawing } from "./icon.js" */
/** @typedef {{ label: string, icon: Drawing, run: () => unknown, danger?: boolean }} Item */

/** @param {{ label: string, items: (Item | false)[] }} props */
export function Menu({ label, items }) {
  const { anchor, close, trigger } = usePopover();
  const row = (/** @type {Item} */ item) => {
    const choose = () => {
      close();
      item.run();
    };
    return html`<button role="menuitem" class=${item.danger ? "menu-item danger" : "menu-item"} onClick=${choose}>
      <${Icon} of=${item.icon} />${item.label}
    </button>`;
  };
  return html`
    <${IconButton} icon=${Ellipsis} label=${label} aria-haspopup="menu" ...${trigger} />
    ${
      anchor &&
      html`<${Popover} anchor=${anchor} role="menu" label=${label} onClose=${close}>
        ${items.map((item) => item && row(item))}
      <//>`
    }
  `;
}
