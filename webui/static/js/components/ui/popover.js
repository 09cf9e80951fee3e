import { html } from "htm/preact";
import { cloneElement } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

const GAP = 6;
const EDGE = 8;
const STEPS = new Map([
  ["ArrowDown", 1],
  ["ArrowUp", -1],
]);

/**
 * The first child is a button, which shows the others in a popover. Choosing an item closes it, unless that is a tick.
 * @param {{ label: string, role?: "menu", children: import("preact").VNode[] }} props
 */
export function WithPopover({ label, role, children: [button, ...content] }) {
  const [anchor, setAnchor] = useState(/** @type {HTMLElement | null} */ (null));
  // Pressing the button closes an open popover before the click arrives, which must not open it again.
  const wasOpen = useRef(false);
  const trigger = {
    "aria-haspopup": role,
    "aria-expanded": anchor !== null,
    onPointerDown: () => {
      wasOpen.current = anchor !== null;
    },
    onClick: (/** @type {MouseEvent} */ event) => {
      setAnchor(wasOpen.current ? null : /** @type {HTMLElement} */ (event.currentTarget));
      wasOpen.current = false;
    },
  };
  const close = () => setAnchor(null);
  const onClick = (/** @type {{ target: Element }} */ { target }) => target.closest(".menu-item:not(.tick)") && close();
  return html`
    ${cloneElement(button, trigger)}
    ${anchor && html`<${Popover} anchor=${anchor} label=${label} role=${role} onClick=${onClick} onClose=${close}>${content}<//>`}
  `;
}

/**
 * A panel beside an element. It closes on Escape or a click elsewhere, and the arrows move among its items.
 * @param {{ anchor: HTMLElement, label: string, role?: string, onClick?: unknown, onClose: () => void, children: unknown }} props
 */
export function Popover({ anchor, label, role = "dialog", onClick, onClose, children }) {
  const panel = useRef(/** @type {HTMLElement | null} */ (null));
  const items = () => [.../** @type {HTMLElement} */ (panel.current).querySelectorAll("button:enabled, a")];

  useLayoutEffect(() => {
    const element = /** @type {HTMLElement} */ (panel.current);
    const opener = /** @type {HTMLElement} */ (document.activeElement);
    element.showPopover();
    place(element, anchor.getBoundingClientRect());
    /** @type {HTMLElement} */ (items()[0] ?? element).focus({ preventScroll: true });
    return () => {
      if (element.contains(document.activeElement)) opener.focus({ preventScroll: true });
    };
  }, [anchor]);

  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    const step = STEPS.get(event.key);
    if (event.key === "Escape" || (event.key === "Tab" && role === "menu")) onClose();
    else if (step) {
      const all = /** @type {HTMLElement[]} */ (items());
      all.at((all.indexOf(/** @type {HTMLElement} */ (document.activeElement)) + step) % all.length)?.focus();
    } else return;
    event.preventDefault();
  };
  const onToggle = (/** @type {ToggleEvent} */ event) => event.newState === "closed" && onClose();

  return html`<div ref=${panel} class="popover" popover="auto" role=${role} aria-label=${label} tabindex="-1"
    onClick=${onClick} onKeyDown=${onKeyDown} onToggle=${onToggle}>${children}</div>`;
}

/** @type {(panel: HTMLElement, anchor: DOMRect) => void} */
function place(panel, anchor) {
  const { offsetWidth: width, offsetHeight: height } = panel;
  const left = anchor.left + width + EDGE <= innerWidth ? anchor.left : anchor.right - width;
  const top = anchor.bottom + GAP + height + EDGE <= innerHeight ? anchor.bottom + GAP : anchor.top - GAP - height;
  panel.style.left = `${Math.max(EDGE, left)}px`;
  panel.style.top = `${Math.max(EDGE, top)}px`;
}
