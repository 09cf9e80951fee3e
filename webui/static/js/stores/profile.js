// What this person has told the model of themselves.

import { computed, signal } from "@preact/signals";
import { newId } from "../services/http.js";
import * as api from "../services/profile.js";
import { unsaved } from "../services/unsaved.js";
import { attempt, notify } from "./notices.js";
import { Saver } from "./saver.js";

/** @import { Signal } from "@preact/signals" */
/** @import { Profile, ProfileFact as Fact } from "../services/shapes.js" */

const stored = signal(/** @type {Profile | null} */ (null));
/** @type {Signal<Partial<Profile> | null>} */
const changed = unsaved("profile.own");
const saver = new Saver(async () => {
  const sent = changed.value;
  const saved = await attempt(() => api.change(sent ?? {}));
  if (saved) stored.value = { ...saved, facts: stored.value?.facts ?? saved.facts };
  if (saved && changed.value === sent) changed.value = null;
});

export const profile = computed(() => stored.value && { ...stored.value, ...changed.value });

/** The server knows a person's day only from their device, and must before they can send anything. */
export async function startProfile() {
  const [now, utc_offset] = [await api.get(), -new Date().getTimezoneOffset()];
  stored.value = now.utc_offset === utc_offset ? now : await api.change({ utc_offset });
}

/** Says so if a message has had something remembered. */
export async function refreshProfile() {
  await saver.exclusively(async () => {
    const [before, now] = [stored.value, await api.get()];
    stored.value = now;
    const isNew = (/** @type {Fact} */ fact) => fact.message && before?.facts.every(({ id }) => id !== fact.id);
    const fact = now.facts.findLast(isNew);
    if (fact) notify({ text: `Remembered: ${fact.text}`, undo: () => attempt(() => api.deleteFact(fact.id)) });
  });
  if (changed.value) saver.schedule();
}

/** @param {Partial<Profile>} change */
export function changeProfile(change) {
  changed.value = { ...changed.value, ...change };
  saver.schedule();
}

/** @type {(text: string, id?: string) => Promise<unknown>} */
export const saveFact = (text, id = newId()) => attempt(() => api.saveFact(id, text).then(() => true));

/** @param {Fact} fact */
export const forgetFact = ({ id, text }) =>
  attempt(async () => {
    await api.deleteFact(id);
    notify({ text: "Forgotten.", undo: () => saveFact(text, id) });
  });
