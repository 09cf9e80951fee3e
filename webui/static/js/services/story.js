// A function for each route of docs/reference/server-roleplay.md.

import { apiUrl, request } from "./http.js";

/** @import { CardAsset, CatalogueItem, Content, Conversation, Display, Item, Kind, Listing, Participant, ShownText, Stage, WholeItem } from "./shapes.js" */
/** @typedef {{ kind: Kind, id: string }} Which */

const at = (/** @type {Which} */ { kind, id }) => `/${kind}s/${id}`;
const chosen = (/** @type {Which[]} */ items) => ({ ids: items.map(({ id }) => id) });

export const library = {
  /** @type {(kind: Kind, q?: string, order?: string) => Promise<CatalogueItem[]>} */
  list: (kind, q, order) => request("GET", `/${kind}s`, { query: { q, order } }),
  /** @type {(item: Which) => Promise<WholeItem>} */
  get: (item) => request("GET", at(item)),
  /** @type {(item: Which, json: Content, base?: string) => Promise<WholeItem>} */
  save: (item, json, base) => request("PUT", at(item), { json, query: { base } }),
  /** @type {(items: Which[], change: object) => Promise<void>} */
  change: (items, change) => request("PATCH", `/${items[0].kind}s`, { json: { ...chosen(items), ...change } }),
  /** @type {(items: Which[]) => Promise<void>} */
  destroy: (items) => request("DELETE", `/${items[0].kind}s`, { json: chosen(items) }),
  /** @type {(items: Which[]) => Promise<Blob>} */
  zipped: (items) => request("POST", `/${items[0].kind}s/exports`, { json: chosen(items), asBlob: true }),
  /** @type {(item: Which) => Promise<Listing[]>} */
  scenes: (item) => request("GET", `${at(item)}/scenes`),
  /** @type {(item: Which) => Promise<CardAsset[]>} */
  assets: (item) => request("GET", `${at(item)}/assets`),
  /** @type {(item: Which, type: string, file: File) => Promise<CardAsset[]>} */
  addAsset: (item, type, file) => request("POST", `${at(item)}/assets`, { file, query: { type, name: file.name } }),
  /** @type {(item: Which, asset: CardAsset) => Promise<void>} */
  destroyAsset: (item, { id }) => request("DELETE", `${at(item)}/assets/${id}`),
  /** @type {(file: File) => Promise<Item>} */
  addBackground: (file) => request("POST", "/backgrounds", { file, query: { name: file.name } }),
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
  /** @type {(id: string) => Promise<Participant[]>} */
  players: (id) => request("GET", `/conversations/${id}/players`),
  /** @type {(id: string) => Promise<Stage>} */
  stage: (id) => request("GET", `/conversations/${id}/stage`),
};
