// People, and their devices, keys and invitations.

import { signal } from "@preact/signals";
import * as api from "../services/people.js";
import { oneAtATime } from "./clicks.js";
import { attempt } from "./notices.js";

/** Counts the changes made from this tab, for the views that fetch a list. */
export const changes = signal(0);

/**
 * @template T
 * @param {() => Promise<T>} action
 */
async function change(action) {
  const outcome = await attempt(action);
  changes.value++;
  return outcome;
}

export const { list: listPeople, address } = api.people;
export const listCredentials = api.credentials.list;

/** @param {string} id */
export const removePerson = (id) => change(() => api.people.remove(id));
/** @param {string} id */
export const revoke = (id) => change(() => api.credentials.revoke(id));
/** @param {string} name */
export const makeKey = (name) => change(() => api.credentials.makeKey(name));
export const invite = oneAtATime((/** @type {{ seconds: number, places: number }} */ terms) =>
  change(() => api.credentials.invite(terms)),
);
