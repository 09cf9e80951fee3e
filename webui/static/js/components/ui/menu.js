import { html } from "htm/preact";
import { Ellipsis } from "lucide";
import { useRef, useState } from "preact/hooks";
import { Icon, IconButton } from "./icon.js";
import { Popover } from "./popover.js";

/** @import { Drawing } from "./icon.js" */
/** @typedef {{ label: string, icon: Drawing, run: () => unknown, danger?: boolean, checked?: boolean }} Item */

/**
 * The state of a button that opens a popover.
 * @returns {{ anchor: HTMLElement | null, close: () => void, trigger: Record<string, unknown> }}
 */
export function usePopover() {
  const [anchor, setAnchor] = useState(/** @type {HTMLElement | null} */ (null));
  // Pressing the button closes an open popover before the click arrives, which must not open it again.
  const wasOpen = useRef(false);
  const trigger = {
    "aria-expanded": anchor !== null,
    onPointerDown: () => {
      wasOpen.current = anchor !== null;
    },
    onClick: (/** @type {MouseEvent} */ event) => {
      setAnchor(wasOpen.current ? null : /** @type {HTMLElement} */ (event.currentTarget));
      wasOpen.current = false;
    },
  };
  return { anchor, close: () => setAnchor(null), trigger };
}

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
