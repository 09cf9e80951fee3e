// People, and their accounts, devices, keys and links.

import { signal } from "@preact/signals";
import * as api from "../services/people.js";
import { attempting } from "./notices.js";
import { session } from "./session.js";

/** @import { Account } from "../services/shapes.js" */

/** Counts the server's reports of a change, for the views that fetch a list. */
export const changes = signal(0);

/** That of whoever is signed in here. */
export const account = signal(/** @type {Account | null} */ (null));

export function notePeopleChanged() {
  changes.value++;
}

/** A role decides much of what the page shows, so with a new one it starts anew. */
export async function loadAccount() {
  account.value = await getAccount().catch(() => account.value);
  if (account.value && account.value.role !== session.value.person?.role) location.reload();
}

export const { own: getAccount, list: listAccounts, change: changePerson, choices: listChoices } = api.accounts;
export const { get: getHouse, save: saveHouse } = api.house;
export const { list: listPeople, address } = api.people;
export const listCredentials = api.credentials.list;

export const removePerson = attempting(api.people.remove);
export const revoke = attempting(api.credentials.revoke);
export const makeKey = attempting(api.credentials.makeKey);
export const invite = attempting(api.credentials.invite);
export const makeResetLink = attempting(api.credentials.makeResetLink);
