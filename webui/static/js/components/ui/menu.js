import { html } from "htm/preact";
import { Ellipsis } from "lucide";
import { Icon, IconButton } from "./icon.js";
import { Popover, usePopover } from "./popover.js";

/** @import { Drawing } from "./icon.js" */
/** @typedef {{ label: string, icon: Drawing, run: () => unknown, danger?: boolean, checked?: boolean }} Item */

/** @param {{ label: string, icon?: Drawing, items: (Item | false)[] }} props */
export function Menu({ label, icon = Ellipsis, items }) {
  const { anchor, close, trigger } = usePopover();
  const row = (/** @type {Item} */ item) => {
    const choose = () => {
      close();
      item.run();
    };
    return html`<button role=${"checked" in item ? "menuitemradio" : "menuitem"} aria-checked=${item.checked}
      class=${item.danger ? "menu-item danger" : "menu-item"} onClick=${choose}>
      <${Icon} of=${item.icon} />${item.label}
    </button>`;
  };
  return html`
    <${IconButton} icon=${icon} label=${label} aria-haspopup="menu" ...${trigger} />
    ${
      anchor &&
      html`<${Popover} anchor=${anchor} role="menu" label=${label} onClose=${close}>
        ${items.map((item) => item && row(item))}
      <//>`
    }
  `;
}
