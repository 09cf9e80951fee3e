// What this tab has done to a list of ids, so that saving it keeps what another device has done to the rest.

/** @typedef {{ added: string[], removed: string[] }} ListPatch */

/** @type {ListPatch} */
const UNCHANGED = { added: [], removed: [] };

/** @type {(ids: string[], others: string[]) => string[]} */
const without = (ids, others) => ids.filter((id) => !others.includes(id));

/** @type {(ids: string[], patch?: ListPatch) => string[]} */
export function patchedList(ids, { added, removed } = UNCHANGED) {
  return [...without(ids, removed), ...without(added, ids)];
}

/** @type {(patch: ListPatch | undefined, shown: string[], wanted: string[]) => ListPatch} */
export function addToListPatch(patch, shown, wanted) {
  const earlier = patch ?? UNCHANGED;
  const [added, removed] = [without(wanted, shown), without(shown, wanted)];
  return {
    added: [...without(earlier.added, removed), ...added],
    removed: [...without(earlier.removed, added), ...removed],
  };
}
