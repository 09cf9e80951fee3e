// What this person has told the model of themselves.

import { computed, signal } from "@preact/signals";
import { newId } from "../services/http.js";
import * as api from "../services/profile.js";
import { attempt, explain, notify } from "./notices.js";
import { Changes } from "./saver.js";

/** @import { Profile, ProfileFact as Fact } from "../services/shapes.js" */

const stored = signal(/** @type {Profile | null} */ (null));
/** @type {Changes<Profile>} */
export const profileChanges = new Changes("profile.own", async (changes) => {
  const saved = await api.change(changes).catch((error) => {
    notify({ text: explain(error), error: true });
    throw error;
  });
  stored.value = { ...saved, facts: stored.value?.facts ?? saved.facts };
});

export const profile = computed(() => stored.value && { ...stored.value, ...profileChanges.unsaved.value });

/** The server knows a person's day only from their device, and must before they can send anything. */
export async function startProfile() {
  const [now, utc_offset] = [await api.get(), -new Date().getTimezoneOffset()];
  stored.value = now.utc_offset === utc_offset ? now : await api.change({ utc_offset });
}

/** Says so if a message has had something remembered. */
export async function refreshProfile() {
  await profileChanges.exclusively(async () => {
    const [before, now] = [stored.value, await api.get()];
    stored.value = now;
    const isNew = (/** @type {Fact} */ fact) => fact.message && before?.facts.every(({ id }) => id !== fact.id);
    const fact = now.facts.findLast(isNew);
    if (fact) notify({ text: `Remembered: ${fact.text}`, undo: () => attempt(() => api.deleteFact(fact.id)) });
  });
  profileChanges.resume();
}

/** @type {(text: string, id?: string) => Promise<unknown>} */
export const saveFact = (text, id = newId()) => attempt(() => api.saveFact(id, text).then(() => true));

/** @param {Fact} fact */
export const forgetFact = ({ id, text }) =>
  attempt(async () => {
    await api.deleteFact(id);
    notify({ text: "Forgotten.", undo: () => saveFact(text, id) });
  });
