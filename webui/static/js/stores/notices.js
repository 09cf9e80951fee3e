// Short messages at the edge of the page: errors, and offers to undo.

import { signal } from "@preact/signals";

/** @typedef {{ text: string, error?: boolean, undo?: () => unknown }} Notice */

const SHOWN_MS = 10_000;
const MOST_SHOWN = 3;

export const notices = signal(/** @type {Notice[]} */ ([]));

/** @param {Notice} notice An error stays until it is dismissed. */
export function notify(notice) {
  const others = notices.value.filter(({ text }) => text !== notice.text);
  notices.value = [...others, notice].slice(-MOST_SHOWN);
  if (!notice.error) setTimeout(() => dismiss(notice), SHOWN_MS);
}

/** @param {Notice} notice */
export function dismiss(notice) {
  notices.value = notices.value.filter((other) => other !== notice);
}

export function dismissErrors() {
  notices.value = notices.value.filter(({ error }) => !error);
}

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Runs what the user asked for, and tells them if it fails.
 * @template T
 * @param {() => Promise<T>} action
 * @returns {Promise<T | undefined>}
 */
export async function attempt(action) {
  try {
    return await action();
  } catch (error) {
    notify({ text: explain(error), error: true });
  }
}

/** @type {<Parts extends unknown[], T>(action: (...parts: Parts) => Promise<T>) => (...parts: Parts) => Promise<T | undefined>} */
export function attempting(action) {
  return (...parts) => attempt(() => action(...parts));
}
