// A function for each route of docs/reference/server-projects.md.

import { request } from "./http.js";

/** @import { Attachment, Collection, Project, ProjectListing } from "./shapes.js" */
/** @typedef {Pick<Project, "instructions" | "settings">} Setup */

export const projects = {
  /** @type {() => Promise<ProjectListing[]>} */
  list: () => request("GET", "/projects"),
  /** @type {(json: ProjectListing) => Promise<Project>} */
  create: (json) => request("POST", "/projects", { json }),
  /** @type {(id: string) => Promise<Project>} */
  get: (id) => request("GET", `/projects/${id}`),
  /** @type {(id: string, json: { name?: string, collections?: string[] }) => Promise<Project>} */
  change: (id, json) => request("PATCH", `/projects/${id}`, { json }),
  /** @type {(id: string, json: Partial<Setup> & { base?: Partial<Setup> }) => Promise<Project>} */
  setUp: (id, json) => request("PATCH", `/projects/${id}/setup`, { json }),
  /** @type {(id: string) => Promise<void>} */
  destroy: (id) => request("DELETE", `/projects/${id}`),
};

export const collections = {
  /** @type {() => Promise<Collection[]>} */
  list: () => request("GET", "/collections"),
  /** @type {(id: string, json: Attachment) => Promise<Collection>} */
  add: (id, json) => request("POST", `/collections/${id}/documents`, { json }),
  /** @type {(id: string, document: string) => Promise<void>} */
  remove: (id, document) => request("DELETE", `/collections/${id}/documents/${document}`),
};
