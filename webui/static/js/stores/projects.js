// Projects, and the filing of conversations.

import { computed, signal } from "@preact/signals";
import { conversations } from "../services/api.js";
import { newId } from "../services/http.js";
import * as api from "../services/projects.js";
import { changeMany } from "./listings.js";
import { attempt } from "./notices.js";
import { navigate, opening, route } from "./route.js";

/** @import { Listing, ProjectListing } from "../services/shapes.js" */

export const projects = signal(/** @type {ProjectListing[]} */ ([]));
export const routedProject = computed(() => /^\/projects\/([\w-]+)$/.exec(route.value.path)?.[1] ?? null);

/** @param {string | null | undefined} id */
export const projectName = (id) => projects.value.find((each) => each.id === id)?.name;

export async function loadProjects() {
  projects.value = await api.projects.list();
}

/** @param {string} name */
export const createProject = (name) =>
  attempt(async () => {
    const made = await api.projects.create({ id: newId(), name });
    await loadProjects();
    return made;
  });

/** @type {(id: string, name: string) => Promise<unknown>} */
export const renameProject = (id, name) => attempt(() => api.projects.change(id, { name }));

/** @param {string} id */
export const deleteProject = (id) =>
  attempt(async () => {
    await api.projects.destroy(id);
    navigate("/", { replace: true });
  });

/** It is stored at once, so that the model reads the project's documents while the first message is typed. */
export const newChatIn = opening((/** @type {string} */ project) => conversations.create({ id: newId(), project }));

/** @type {(listings: Listing[], project: string | null) => Promise<void>} */
export async function moveTo(listings, project) {
  const moving = listings.filter((each) => each.project !== project);
  if (moving.length) await changeMany(moving, "project", project, `in ${projectName(project) ?? "no project"}`);
}
