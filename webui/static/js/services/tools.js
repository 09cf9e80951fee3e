// The routes of docs/guides/tools.md.

import { request } from "./http.js";

/** @import { Decision, Message, ShownToolServer, ToolServerSetup } from "./shapes.js" */

const under = (/** @type {string} */ name) => `/tool-servers/${encodeURIComponent(name)}`;

export const toolServers = {
  /** @type {() => Promise<ShownToolServer[]>} */
  list: () => request("GET", "/tool-servers"),
  /** @type {(mcpServers: unknown) => Promise<ShownToolServer[]>} */
  add: (mcpServers) => request("POST", "/tool-servers", { json: { mcpServers } }),
  /** @type {(name: string) => Promise<ShownToolServer>} */
  connect: (name) => request("POST", `${under(name)}/connect`),
  /** @type {(name: string, json: Partial<ToolServerSetup>) => Promise<ShownToolServer>} */
  change: (name, json) => request("PATCH", under(name), { json }),
  /** @type {(name: string) => Promise<void>} */
  remove: (name) => request("DELETE", under(name)),
  /** @type {(name: string, tool: string, allowed: boolean) => Promise<void>} */
  allow: (name, tool, allowed) => request("POST", `${under(name)}/allowances`, { json: { tool, allowed } }),
};

/** @type {(id: string, message: string, decision: Decision) => Promise<Message>} */
export const decide = (id, message, decision) =>
  request("POST", `/conversations/${id}/messages/${message}/approval`, { json: { decision } });
