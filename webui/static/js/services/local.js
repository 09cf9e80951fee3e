// What this browser remembers by itself. Storage may be full or switched off, and the page works without it.

const PREFIX = "fireside.";

/**
 * @template T
 * @param {string} key
 * @param {T} otherwise
 * @returns {T}
 */
export function recall(key, otherwise) {
  try {
    return JSON.parse(localStorage.getItem(PREFIX + key) ?? "null") ?? otherwise;
  } catch {
    return otherwise;
  }
}

/**
 * @param {string} key
 * @param {unknown} value Null forgets the key.
 */
export function remember(key, value) {
  try {
    // Removing first means that a value too large to keep leaves no stale one behind.
    localStorage.removeItem(PREFIX + key);
    if (value !== null) localStorage.setItem(PREFIX + key, JSON.stringify(value));
  } catch {
    // The value lives on in memory.
  }
}

/** @param {RegExp} pattern */
export function forgetAll(pattern) {
  try {
    for (const key of Object.keys(localStorage)) {
      if (pattern.test(key.slice(PREFIX.length))) localStorage.removeItem(key);
    }
  } catch {
    // With no storage, nothing was kept.
  }
}
