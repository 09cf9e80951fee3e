/**
 * Drops the second click of a double click, which would repeat the first or hit whatever has taken its place.
 * A control that is meant to be clicked quickly says so with `data-repeats`.
 */
export function ignoreDoubleClicks() {
  const drop = (/** @type {MouseEvent} */ event) => {
    const control = /** @type {Element} */ (event.target).closest("button, a[href]");
    if (event.detail < 2 || !control || control.hasAttribute("data-repeats")) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  };
  addEventListener("click", drop, { capture: true });
}

/**
 * Ticks a row, or takes its tick away, and does the same to all between it and the `anchor`, if that is listed.
 * @type {(ticked: Set<string> | null, ids: string[], id: string, anchor?: string) => Set<string>}
 */
export function toggledRange(ticked, ids, id, anchor = id) {
  const ends = [ids.indexOf(id), ids.indexOf(anchor)].filter((end) => end >= 0);
  const range = new Set(ids.slice(Math.min(...ends), Math.max(...ends) + 1));
  const all = [...(ticked ?? [])];
  return new Set(ticked?.has(id) ? all.filter((each) => !range.has(each)) : [...all, ...range]);
}

/**
 * While one call is under way, as it may long be on a slow link, further calls share its outcome.
 * @template {unknown[]} Arguments, T
 * @param {(...parts: Arguments) => Promise<T>} action
 * @returns {(...parts: Arguments) => Promise<T>}
 */
export function oneAtATime(action) {
  /** @type {Promise<T> | null} */
  let running = null;
  return (...parts) => {
    running ??= action(...parts).finally(() => {
      running = null;
    });
    return running;
  };
}
