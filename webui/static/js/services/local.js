// What this browser remembers by itself. Storage may be full or switched off, and the page works without it.

import { signal } from "@preact/signals";
import { namesTemporary } from "./temporary.js";

/** @typedef {"localStorage" | "sessionStorage"} Store By name, because merely reading the property can throw. */

const PREFIX = "fireside.";

/** @type {<T>(key: string, otherwise: T, store?: Store) => T} */
export function recall(key, otherwise, store = "localStorage") {
  try {
    return JSON.parse(window[store].getItem(PREFIX + key) ?? "null") ?? otherwise;
  } catch {
    return otherwise;
  }
}

/**
 * Null forgets the key. One that names a temporary chat is never stored.
 * @type {(key: string, value: unknown, store?: Store) => void}
 */
export function remember(key, value, store = "localStorage") {
  if (namesTemporary(key)) return;
  try {
    // Removing first means that a value too large to keep leaves no stale one behind.
    window[store].removeItem(PREFIX + key);
    if (value !== null) window[store].setItem(PREFIX + key, JSON.stringify(value));
  } catch {
    // The value lives on in memory.
  }
}

/**
 * A signal whose value outlasts a reload.
 * @type {<T>(key: string, otherwise: T) => import("@preact/signals").Signal<T>}
 */
export function storedSignal(key, otherwise) {
  const stored = signal(recall(key, otherwise));
  stored.subscribe((value) => value !== recall(key, otherwise) && remember(key, value));
  return stored;
}

/** @param {RegExp} pattern */
export function keysLike(pattern) {
  try {
    return Object.keys(localStorage)
      .map((key) => key.slice(PREFIX.length))
      .filter((key) => pattern.test(key));
  } catch {
    return [];
  }
}
