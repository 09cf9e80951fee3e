// A function for each route of docs/reference/server-sharing.md.

import { request } from "./http.js";

/** @import { Access, Credential, Person, Scannable, Session } from "./shapes.js" */

export const sessions = {
  /** @type {() => Promise<Session>} */
  get: () => request("GET", "/session"),
  /** @type {(json: Record<string, string>) => Promise<Session>} */
  signIn: (json) => request("POST", "/session", { json }),
  /** @type {(secret: string) => Promise<{ owner: boolean }>} */
  checkLink: (secret) => request("POST", "/link-checks", { json: { secret } }),
  /** @type {(json: Record<string, string>) => Promise<Session>} */
  join: (json) => request("POST", "/people", { json }),
  signOut: () => request("DELETE", "/session"),
  /** @type {(json: Record<string, string>) => Promise<void>} */
  changePassword: (json) => request("PUT", "/password", { json }),
};

export const people = {
  /** @type {() => Promise<Person[]>} */
  list: () => request("GET", "/people"),
  /** @type {(id: string) => Promise<void>} */
  remove: (id) => request("DELETE", `/people/${id}`),
  /** @type {() => Promise<Scannable>} */
  address: () => request("GET", "/address"),
};

export const credentials = {
  /** @type {() => Promise<Credential[]>} */
  list: () => request("GET", "/passes"),
  /** @type {(id: string) => Promise<void>} */
  revoke: (id) => request("DELETE", `/passes/${id}`),
  /** @type {(name: string) => Promise<Credential & { secret: string }>} */
  makeKey: (name) => request("POST", "/keys", { json: { name } }),
  /** @type {(json: { seconds: number, places: number }) => Promise<Credential & Scannable>} */
  invite: (json) => request("POST", "/invitations", { json }),
};

export const members = {
  /** @type {(id: string, person: string, access: Access | null) => Promise<void>} */
  set: (id, person, access) =>
    request(access ? "PUT" : "DELETE", `/conversations/${id}/members/${person}`, access ? { json: { access } } : {}),
  /** @type {(id: string) => Promise<void>} */
  leave: (id) => request("POST", `/conversations/${id}/leave`),
};
