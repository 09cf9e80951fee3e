// Work that the server does not have yet. It belongs to one tab, outlasts a reload, and once that tab has closed
// passes to the next one that opens the same thing.

import { signal } from "@preact/signals";
import { newId } from "./http.js";
import { keysLike, recall, remember } from "./local.js";

/** @import { Signal } from "@preact/signals" */

// A tab that crashes cannot say so, so an open one keeps renewing a lease. Hidden tabs run timers once a minute.
const RENEW_MS = 20_000;
const LEASE_MS = 90_000;
const KEYS = /^(draft|edit|profile|project|settings|scene|whisper)\./;

const tab = newId();
const beforeReload = recall("tab", "", "sessionStorage");
/** @type {Map<string, Signal<any>>} */
const held = new Map();

/**
 * The same signal for the same key, stored whenever it changes. Null means that nothing is unsaved.
 * @param {`${"draft" | "edit" | "profile" | "project" | "settings" | "scene" | "whisper"}.${string}`} key
 * @returns {Signal<any>}
 */
export function unsaved(key) {
  const known = held.get(key);
  if (known) return known;
  const work = signal(inherit(key));
  held.set(key, work);
  work.subscribe((value) => {
    remember(`${key}#${tab}`, value);
    renewLease();
  });
  return work;
}

/** For when another person is to use this browser. */
export function forgetUnsaved() {
  for (const work of held.values()) work.value = null;
  for (const name of keysLike(KEYS)) remember(name, null);
}

/** @param {string} key */
function inherit(key) {
  const names = keysLike(KEYS).filter((name) => name.split("#")[0] === key);
  const hasClosed = (/** @type {string} */ name) => recall(`lease.${name.split("#")[1]}`, 0) < Date.now();
  const name = names.find((name) => name === `${key}#${beforeReload}`) ?? names.find(hasClosed);
  if (!name) return null;
  const value = recall(name, null);
  remember(name, null);
  return value;
}

function renewLease() {
  const hasWork = [...held.values()].some((work) => work.peek() !== null);
  remember(`lease.${tab}`, hasWork ? Date.now() + LEASE_MS : null);
}

export function startKeepingUnsaved() {
  remember("tab", tab, "sessionStorage");
  setInterval(renewLease, RENEW_MS);
  addEventListener("pagehide", () => {
    for (const [key, work] of held) remember(`${key}#${tab}`, work.peek()); // a duplicate of this tab may have taken it
    remember(`lease.${tab}`, null);
  });
}
