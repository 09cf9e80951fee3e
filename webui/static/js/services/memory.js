// The routes of docs/guides/memory.md.

import { request } from "./http.js";

/** @import { Panel } from "./shapes.js" */
/** @typedef {{ text?: string, off?: boolean }} Change */

const under = (/** @type {string} */ id) => `/conversations/${id}/memory`;

export const memory = {
  /** @type {(id: string, speaker?: string) => Promise<Panel>} */
  show: (id, speaker) => request("GET", under(id), { query: { speaker } }),
  /** @type {(id: string, json: { id: string, text?: string, message?: string }) => Promise<void>} */
  pin: (id, json) => request("POST", under(id), { json }),
  /** @type {(id: string, entry: string, json: Change, speaker?: string) => Promise<void>} */
  change: (id, entry, json, speaker) => request("PATCH", `${under(id)}/${entry}`, { query: { speaker }, json }),
  /** @type {(id: string, entry: string, speaker?: string) => Promise<void>} */
  rewrite: (id, entry, speaker) => request("POST", `${under(id)}/${entry}/rewrite`, { query: { speaker } }),
  /** @type {(id: string, entry: string, speaker?: string) => Promise<void>} */
  remove: (id, entry, speaker) => request("DELETE", `${under(id)}/${entry}`, { query: { speaker } }),
};
