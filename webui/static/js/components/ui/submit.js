import { useRef } from "preact/hooks";

/**
 * A handler for a form or a button. While its action is under way, as on a slow link, a second press does nothing.
 * @param {() => unknown} action
 */
export function useSubmit(action) {
  const isBusy = useRef(false);
  return async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (isBusy.current) return;
    isBusy.current = true;
    try {
      await action();
    } finally {
      isBusy.current = false;
    }
  };
}
