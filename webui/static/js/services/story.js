// A function for each route of docs/reference/server-roleplay.md.

import { apiUrl, request } from "./http.js";

/** @import { Conversation } from "./shapes.js" */
/** @import { Content, Display, Item, Kind, Player, ShownText, WholeItem } from "./story-shapes.js" */
/** @typedef {{ kind: Kind, id: string }} Which */

const at = (/** @type {Which} */ { kind, id }) => `/${kind}s/${id}`;

export const library = {
  /** @type {(kind: Kind, q?: string) => Promise<Item[]>} */
  list: (kind, q) => request("GET", `/${kind}s`, { query: { q } }),
  /** @type {(item: Which) => Promise<WholeItem>} */
  get: (item) => request("GET", at(item)),
  /** @type {(item: Which, json: Content, base?: string) => Promise<WholeItem>} */
  save: (item, json, base) => request("PUT", at(item), { json, query: { base } }),
  /** @type {(item: Which) => Promise<void>} */
  destroy: (item) => request("DELETE", at(item)),
  /** @type {(item: Which, file?: Blob) => Promise<Item>} */
  setPortrait: (item, file) => request(file ? "PUT" : "DELETE", `${at(item)}/portrait`, { file }),
  /** @type {(item: Which, format: string) => string} */
  exportUrl: (item, format) => apiUrl(`${at(item)}/export`, { format }),
  /** @type {(texts: string[]) => Promise<{ tokens: number[] | null }>} */
  countTokens: (texts) => request("POST", "/tokens", { json: { texts } }),
};

export const scripts = {
  /** @type {() => Promise<Content[]>} */
  list: () => request("GET", "/scripts"),
  /** @type {(scripts: Content[]) => Promise<void>} */
  save: (scripts) => request("PUT", "/scripts", { json: { scripts } }),
  /** @type {(id: string, texts: ShownText[]) => Promise<Display>} */
  display: (id, texts) => request("POST", `/conversations/${id}/display`, { json: { texts } }),
};

export const scenes = {
  /** @type {(id: string) => Promise<Conversation>} */
  starter: (id) => request("POST", "/starter", { json: { id } }),
  /** @type {(id: string) => Promise<Player[]>} */
  players: (id) => request("GET", `/conversations/${id}/players`),
};
