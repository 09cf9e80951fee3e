// The house library: what people have offered to each other.

import { computed, signal } from "@preact/signals";
import { offers as api } from "../services/people.js";
import { attempt, notify } from "./notices.js";
import { me } from "./session.js";

/** @import { Offer } from "../services/shapes.js" */
/** @typedef {{ kind: string, id: string }} Thing */

/** It is replaced only when it differs, since the lists that hold offered things are then fetched again. */
export const offers = signal(/** @type {Offer[]} */ ([]));
const byId = computed(() => new Map(offers.value.map((offer) => [`${offer.kind} ${offer.id}`, offer])));

export async function loadOffers() {
  const now = await api.list().catch(() => offers.value);
  if (JSON.stringify(now) !== JSON.stringify(offers.value)) offers.value = now;
}

/** @param {Thing} thing */
export const offerOf = ({ kind, id }) => byId.value.get(`${kind} ${id}`);

/** @param {Thing} thing Whether someone else owns it. */
export const isBorrowed = (thing) => (offerOf(thing)?.owner ?? me.value) !== me.value;

/** @param {Thing} thing */
export const offer = (thing) => change(() => api.add(thing), "Everyone here can now use it and copy it.");

/** @param {Thing} thing */
export const withdraw = (thing) => change(() => api.remove(thing), "Withdrawn. Whoever is using it keeps a copy.");

/** @param {Thing} thing */
export const takeCopy = async (thing) => (await change(() => api.copy(thing), "You have your own copy."))?.id;

/** @type {<T>(action: () => Promise<T>, text: string) => Promise<T | undefined>} */
function change(action, text) {
  return attempt(async () => {
    const answer = await action();
    offers.value = await api.list();
    notify({ text });
    return answer;
  });
}
