// A function for each route of docs/reference/server.md.

import { apiUrl, request } from "./http.js";
import { heldBy, heldHere } from "./temporary.js";

/** @import * as Shapes from "./shapes.js" */
/** @import { ExactPrompt, Scene } from "./shapes.js" */

const under = (/** @type {string} */ id) => `/conversations/${id}`;

export const conversations = {
  /** @type {(query: { trashed?: boolean, archived?: boolean, project?: string, limit?: number }) => Promise<Shapes.Listing[]>} */
  list: (query) => request("GET", "/conversations", { query }),
  /** @type {(json: { id: string, kind?: string, project?: string, settings?: Shapes.Settings, scene?: Scene }) => Promise<Shapes.Conversation>} */
  create: (json) => request("POST", "/conversations", { json }),
  /** @type {() => Promise<Shapes.Conversation>} */
  beginTemporary: () => request("POST", "/temporary-chats", { json: {} }),
  /** @type {(id: string) => Promise<Shapes.Conversation>} */
  get: async (id) => (await request("GET", under(id))).conversation,
  /** @type {(id: string, json: Record<string, unknown>) => Promise<Shapes.Conversation>} */
  change: (id, json) => request("PATCH", under(id), { json }),
  /** @type {(json: { ids: string[] }) => Promise<void>} */
  changeMany: (json) => request("PATCH", "/conversations", { json }),
  /** @type {(id: string) => Promise<void>} */
  destroy: (id) => request("DELETE", under(id)),
  /** @type {() => Promise<Shapes.Trash>} */
  trash: () => request("GET", "/trash"),
  emptyTrash: () => request("DELETE", "/trash"),
  /** @type {(id: string, json: { id: string, message: string, new_scene?: boolean }) => Promise<Shapes.Conversation>} */
  fork: (id, json) => request("POST", `${under(id)}/forks`, { json }),
  /** @type {(id: string) => Promise<Shapes.SavedDraft & { tokens: number | null }>} */
  draft: (id) => request("GET", `${under(id)}/draft`),
  /** @type {(id: string, json: Shapes.Draft & { base: string }) => Promise<{ tokens: number | null, version: string }>} */
  saveDraft: (id, json) => request("PUT", `${under(id)}/draft`, { json }),
  /** @type {(query: { q: string, offset: number, limit: number } & Shapes.SearchFilters) => Promise<Shapes.Hit[]>} */
  search: (query) => request("GET", "/search", { query }),
  /** @type {(id: string, query: { speaker?: string, message?: string }) => Promise<ExactPrompt>} */
  prompt: (id, query) => request("GET", `${under(id)}/prompt`, { query }),
};

export const messages = {
  /** @type {(id: string, query: { until?: string, through?: string, limit: number }) => Promise<Shapes.Message[]>} */
  list: (id, query) => request("GET", `${under(id)}/messages`, { query }),
  /** @type {(id: string, json: Record<string, unknown>) => Promise<Shapes.Message>} */
  add: (id, json) => request("POST", `${under(id)}/messages`, { json }),
  /** @type {(id: string, message: string, json: { hidden?: boolean, deleted?: boolean, audience?: Shapes.Audience }) => Promise<Shapes.Message>} */
  change: (id, message, json) => request("PATCH", `${under(id)}/messages/${message}`, { json }),
  /** @type {(id: string, json: Record<string, unknown>) => Promise<Shapes.Message>} */
  reply: (id, json) => request("POST", `${under(id)}/replies`, { json }),
  /** @type {(id: string, message: string) => Promise<Shapes.Message>} */
  continue: (id, message) => request("POST", `${under(id)}/messages/${message}/continue`),
  /** @type {(id: string, message: string) => Promise<Shapes.ShownToken[]>} */
  tokens: (id, message) => request("GET", `${under(id)}/messages/${message}/tokens`),
  /** @type {(id: string) => Promise<void>} */
  stop: (id) => request("POST", `${under(id)}/stop`),
  /** @type {(id: string | null, file: File) => Promise<Shapes.Attachment>} */
  readAttachment: (id, file) => request("POST", "/attachments", { query: { name: file.name, ...heldBy(id) }, file }),
  /** @param {string} [picture] */
  pictureUrl: (picture) => apiUrl(`/pictures/${picture}`, heldHere()),
};

export const models = {
  /** @type {() => Promise<Shapes.Status>} */
  status: () => request("GET", "/status"),
  /** @type {() => Promise<Shapes.ListedModel[]>} */
  list: () => request("GET", "/models"),
  /** @type {(model: string, options?: Shapes.ModelOptions) => Promise<Shapes.Status>} */
  load: (model, options) => request("PUT", "/model", { json: { model, options } }),
  /** @type {() => Promise<Shapes.SettingField[]>} */
  samplingFields: () => request("GET", "/sampling"),
  cancelSwitch: () => request("DELETE", "/model/switch"),
  /** @type {(model?: string) => Promise<Shapes.Status>} */
  unload: (model) => request("DELETE", "/model", { query: model ? { model } : {} }),
  /** @type {() => Promise<Shapes.ModelChoice[]>} */
  choices: () => request("GET", "/model-choices"),
  /** @type {(model: string) => Promise<Shapes.ModelProfile>} */
  profile: (model) => request("GET", "/model-profile", { query: { model } }),
  /** @type {(json: Partial<Shapes.ModelProfile>) => Promise<Shapes.ModelProfile>} */
  changeProfile: (json) => request("PATCH", "/model-profile", { json }),
  /** @type {() => Promise<Shapes.RequestRecord[]>} */
  requests: () => request("GET", "/requests"),
  /** @type {(id: string) => Promise<void>} */
  cancelRequest: (id) => request("POST", `/requests/${id}/cancel`),
  /** @type {(model: string) => Promise<Shapes.Status>} */
  download: (model) => request("POST", "/downloads", { json: { model } }),
  /** @type {(model: string) => Promise<Shapes.Status>} */
  cancelDownload: (model) => request("DELETE", "/downloads", { query: { model } }),
};

export const hub = {
  /** @type {() => Promise<Shapes.Recommendations>} */
  recommendations: () => request("GET", "/recommendations"),
  /** @type {(words: string) => Promise<Shapes.HubResult[]>} */
  search: (words) => request("POST", "/hub/searches", { json: { words } }),
  /** @type {(model: string) => Promise<Shapes.RepositoryPreview>} */
  preview: (model) => request("POST", "/hub/previews", { json: { model } }),
};

export const presets = {
  /** @type {() => Promise<Shapes.Preset[]>} */
  list: () => request("GET", "/presets", { query: { built_in: true } }),
  /** @type {(preset: Shapes.Preset) => Promise<Shapes.Preset>} */
  save: ({ id, ...json }) => request("PUT", `/presets/${id}`, { json }),
  /** @type {(id: string) => Promise<void>} */
  destroy: (id) => request("DELETE", `/presets/${id}`),
  /** @type {() => Promise<Shapes.Defaults>} */
  defaults: () => request("GET", "/default-presets"),
  /** @type {(json: Shapes.DefaultsChange) => Promise<Shapes.Defaults>} */
  changeDefaults: (json) => request("PATCH", "/default-presets", { json }),
};

export const quickReplies = {
  /** @type {() => Promise<Shapes.QuickReply[]>} */
  list: () => request("GET", "/quick-replies"),
  /** @type {(replies: Shapes.QuickReply[]) => Promise<Shapes.QuickReply[]>} */
  save: (replies) => request("PUT", "/quick-replies", { json: { replies } }),
};

export const archive = {
  /** @type {(file: File) => Promise<Shapes.Report>} */
  import: (file) => request("POST", "/import", { query: { name: file.name }, file }),
  /** @type {(name: string, paths: string[]) => Promise<string[]>} */
  select: (name, paths) => request("POST", "/import/selection", { json: { name, paths } }),
  /** @type {() => Promise<string[]>} */
  formats: () => request("GET", "/import/formats"),
  /** @type {(format: string, conversation?: string) => string} */
  exportUrl: (format, conversation) => apiUrl("/export", { format, conversation }),
};

export const documents = {
  /** @type {(id: string) => Promise<Shapes.IndexStatus>} */
  index: (id) => request("GET", `/documents/${id}/index`, { query: heldHere() }),
  /** @type {(id: string, query: { start: number, characters: number }) => Promise<Shapes.Passage[]>} */
  passages: (id, query) => request("GET", `/documents/${id}/passages`, { query: { ...query, ...heldHere() } }),
};
