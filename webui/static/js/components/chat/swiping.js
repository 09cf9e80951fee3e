import { useRef } from "preact/hooks";
import { chord } from "../../stores/shortcuts.js";

/** @import { Message } from "../../services/shapes.js" */
/** @import { Thread } from "../../stores/thread.js" */

const SWIPE_PIXELS = 64;
export const STEPS = new Map([
  ["ArrowLeft", -1],
  ["ArrowRight", 1],
]);

/**
 * Says whether the key was one that swipes. One that is held down asks for no new reply.
 * @type {(thread: Thread, message: Message, event: KeyboardEvent) => boolean}
 */
export function swipeByKey(thread, message, event) {
  const step = STEPS.get(chord(event));
  if (step && event.repeat) thread.step(message, step);
  else if (step) thread.swipe(message, step);
  return !!step;
}

/**
 * A message's handlers. Where a finger scrolls, as up and down or across a table, the browser cancels its pointer.
 * @param {Thread} thread
 * @param {Message} message
 * @param {boolean} byTouch
 */
export function useSwipe(thread, message, byTouch) {
  const start = useRef(/** @type {number | null} */ (null));
  /** @type {(event: PointerEvent, pixels: number) => void} */
  const shift = ({ currentTarget }, pixels) => {
    /** @type {HTMLElement} */ (currentTarget).style.translate = pixels ? `${pixels}px` : "";
  };
  const end = (/** @type {PointerEvent} */ event) => {
    start.current = null;
    shift(event, 0);
  };
  return {
    onKeyDown: (/** @type {KeyboardEvent} */ event) => {
      if (event.target === event.currentTarget && swipeByKey(thread, message, event)) event.preventDefault();
    },
    onPointerDown: (/** @type {PointerEvent} */ { pointerType, isPrimary, target, x }) => {
      const isOnText = /** @type {Element} */ (target).closest(".content") && getSelection()?.isCollapsed;
      start.current = byTouch && pointerType === "touch" && isPrimary && isOnText ? x : null;
    },
    onPointerMove: (/** @type {PointerEvent} */ event) =>
      start.current !== null && shift(event, (event.x - start.current) / 2),
    onPointerUp: (/** @type {PointerEvent} */ event) => {
      const moved = event.x - (start.current ?? event.x);
      end(event);
      if (Math.abs(moved) >= SWIPE_PIXELS) thread.swipe(message, -Math.sign(moved));
    },
    onPointerCancel: end,
  };
}
