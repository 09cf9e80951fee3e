import { html } from "htm/preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

const GAP = 6;
const EDGE = 8;
const STEPS = new Map([
  ["ArrowDown", 1],
  ["ArrowUp", -1],
]);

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

/**
 * A panel beside an element. It closes on Escape or a click elsewhere, and the arrows move among its items.
 * @param {{ anchor: HTMLElement, label: string, role?: string, onClose: () => void, children: unknown }} props
 */
export function Popover({ anchor, label, role = "dialog", onClose, children }) {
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
    onKeyDown=${onKeyDown} onToggle=${onToggle}>${children}</div>`;
}

/** @type {(panel: HTMLElement, anchor: DOMRect) => void} */
function place(panel, anchor) {
  const { offsetWidth: width, offsetHeight: height } = panel;
  const left = anchor.left + width + EDGE <= innerWidth ? anchor.left : anchor.right - width;
  const top = anchor.bottom + GAP + height + EDGE <= innerHeight ? anchor.bottom + GAP : anchor.top - GAP - height;
  panel.style.left = `${Math.max(EDGE, left)}px`;
  panel.style.top = `${Math.max(EDGE, top)}px`;
}
