// A function for each route of docs/reference/server-sharing.md.

import { request } from "./http.js";

/** @import { Access, Account, Address, Choice, Credential, Offer, Person, Session } from "./shapes.js" */

export const sessions = {
  /** @type {() => Promise<Session>} */
  get: () => request("GET", "/session"),
  /** @type {(json: Record<string, string>) => Promise<Session>} */
  signIn: (json) => request("POST", "/session", { json }),
  /** @type {(secret: string) => Promise<{ owner: boolean, reset: { name: string, wait_seconds: number } | null }>} */
  checkLink: (secret) => request("POST", "/link-checks", { json: { secret } }),
  /** @type {(json: Record<string, string>) => Promise<Session>} */
  join: (json) => request("POST", "/people", { json }),
  signOut: () => request("DELETE", "/session"),
  /** @type {(json: Record<string, string>) => Promise<void>} */
  changePassword: (json) => request("PUT", "/password", { json }),
  /** @type {(json: Record<string, string>) => Promise<Session>} */
  resetPassword: (json) => request("POST", "/password", { json }),
};

export const people = {
  /** @type {() => Promise<Person[]>} */
  list: () => request("GET", "/people"),
  /** @type {(id: string) => Promise<void>} */
  remove: (id) => request("DELETE", `/people/${id}`),
  /** @type {() => Promise<Address>} */
  address: () => request("GET", "/address"),
};

export const accounts = {
  /** @type {() => Promise<Account>} */
  own: () => request("GET", "/account"),
  /** @type {() => Promise<Account[]>} */
  list: () => request("GET", "/accounts"),
  /** @type {(id: string, json: Partial<Account>) => Promise<void>} */
  change: (id, json) => request("PATCH", `/people/${id}`, { json }),
  /** @type {(id: string) => Promise<Choice[]>} */
  choices: (id) => request("GET", `/people/${id}/choices`),
};

export const house = {
  /** @type {() => Promise<{ instructions: string }>} */
  get: () => request("GET", "/house"),
  /** @type {(json: { instructions: string }) => Promise<void>} */
  save: (json) => request("PUT", "/house", { json }),
};

/** @typedef {{ kind: string, id: string }} Thing */
export const offers = {
  /** @type {() => Promise<Offer[]>} */
  list: () => request("GET", "/offers"),
  /** @type {(thing: Thing) => Promise<void>} */
  add: ({ kind, id }) => request("PUT", `/offers/${kind}/${id}`),
  /** @type {(thing: Thing) => Promise<void>} */
  remove: ({ kind, id }) => request("DELETE", `/offers/${kind}/${id}`),
  /** @type {(thing: Thing) => Promise<{ id: string }>} */
  copy: ({ kind, id }) => request("POST", `/offers/${kind}/${id}/copies`),
};

export const credentials = {
  /** @type {() => Promise<Credential[]>} */
  list: () => request("GET", "/passes"),
  /** @type {(id: string) => Promise<void>} */
  revoke: (id) => request("DELETE", `/passes/${id}`),
  /** @type {(name: string) => Promise<Credential & { secret: string }>} */
  makeKey: (name) => request("POST", "/keys", { json: { name } }),
  /** @type {(json: { seconds: number, places: number, role: string }) => Promise<Credential & Address>} */
  invite: (json) => request("POST", "/invitations", { json }),
  /** @type {(person: string) => Promise<Credential & Address>} */
  makeResetLink: (person) => request("POST", `/people/${person}/reset-links`),
};

export const members = {
  /** @type {(id: string, person: string, access: Access | null, late: boolean) => Promise<void>} */
  set: (id, person, access, late) =>
    request(
      access ? "PUT" : "DELETE",
      `/conversations/${id}/members/${person}`,
      access ? { json: { access, late } } : {},
    ),
  /** @type {(id: string) => Promise<void>} */
  leave: (id) => request("POST", `/conversations/${id}/leave`),
};
