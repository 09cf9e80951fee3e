// The tool servers that I may use.

import { signal } from "@preact/signals";
import * as api from "../services/tools.js";
import { oneAtATime } from "./clicks.js";
import { attempt, explain } from "./notices.js";

/** @import { Decision, Message, ShownToolServer, ToolServerSetup } from "../services/shapes.js" */
/** @import { Thread } from "./thread.js" */

/** Null until the first answer. */
export const toolServers = signal(/** @type {ShownToolServer[] | null} */ (null));
/** The names of those that are being asked for their tools. */
export const connecting = signal(/** @type {string[]} */ ([]));

let loads = 0;

export async function loadToolServers() {
  const load = ++loads;
  const listed = await api.toolServers.list().catch(() => toolServers.value); // the next link loads them again
  if (load === loads) toolServers.value = listed;
}

/** @param {() => Promise<unknown>} action */
async function andReload(action) {
  await attempt(action);
  await loadToolServers();
}

/** @param {string} text Another program's configuration file, or only its servers. */
export async function addToolServers(text) {
  let parsed;
  try {
    parsed = JSON.parse(text);
  } catch (error) {
    throw new Error(`That is not valid JSON. ${explain(error)}`);
  }
  const added = await api.toolServers.add(parsed?.mcpServers ?? parsed?.servers ?? parsed);
  for (const { name } of added) connect(name);
}

/** @param {string} name */
export async function connect(name) {
  connecting.value = [...connecting.value, name];
  await andReload(() => api.toolServers.connect(name));
  connecting.value = connecting.value.filter((other) => other !== name);
}

/** @type {(name: string, change: Partial<ToolServerSetup>) => Promise<void>} It shows at once, so the next builds on it. */
export function changeToolServer(name, change) {
  toolServers.value &&= toolServers.value.map((each) =>
    each.name === name && each.setup ? { ...each, setup: { ...each.setup, ...change } } : each,
  );
  return andReload(() => api.toolServers.change(name, change));
}

/** @param {string} name */
export const removeToolServer = (name) => andReload(() => api.toolServers.remove(name));

/** @type {(name: string, tool: string, allowed: boolean) => Promise<void>} */
export const allow = (name, tool, allowed) => andReload(() => api.toolServers.allow(name, tool, allowed));

export const decide = oneAtATime(
  (/** @type {Thread} */ thread, /** @type {Message} */ { id }, /** @type {Decision} */ decision) =>
    attempt(async () => {
      await api.decide(thread.id, id, decision);
      thread.showEnd();
      if (decision === "always") loadToolServers();
    }),
);
