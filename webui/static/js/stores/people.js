// People, and their devices, keys and invitations.

import { signal } from "@preact/signals";
import * as api from "../services/people.js";
import { oneAtATime } from "./clicks.js";
import { attempt } from "./notices.js";

/** Counts the server's reports of a change, for the views that fetch a list. */
export const changes = signal(0);

export function notePeopleChanged() {
  changes.value++;
}

export const { list: listPeople, address } = api.people;
export const listCredentials = api.credentials.list;

/** @param {string} id */
export const removePerson = (id) => attempt(() => api.people.remove(id));
/** @param {string} id */
export const revoke = (id) => attempt(() => api.credentials.revoke(id));
/** @param {string} name */
export const makeKey = (name) => attempt(() => api.credentials.makeKey(name));
export const invite = oneAtATime((/** @type {{ seconds: number, places: number }} */ terms) =>
  attempt(() => api.credentials.invite(terms)),
);
