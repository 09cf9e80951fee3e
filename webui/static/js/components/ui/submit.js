import { useMemo } from "preact/hooks";
import { oneAtATime } from "../../stores/clicks.js";

/**
 * A handler for a form or a button. While its action is under way, as on a slow link, a second press does nothing.
 * @param {() => unknown} action
 */
export function useSubmit(action) {
  const run = useMemo(() => oneAtATime(async (/** @type {typeof action} */ latest) => latest()), []);
  return (/** @type {Event} */ event) => {
    event.preventDefault();
    run(action);
  };
}
