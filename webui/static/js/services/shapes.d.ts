// What the server sends is generated from its structs, by scripts/page_types.py. These are parts of that, and requests.

import type * as Sent from "./generated.js";

export type * from "./generated.js";

export type Access = Sent.Listing["access"];
export type PersonRole = Sent.Person["role"];
export type OfferKind = Sent.Offer["kind"];
export type Kind = Sent.Item["kind"];
export type ScriptSource = Sent.Script["sources"][number];
export type DefaultsChange = Partial<Record<"chat" | "scene", string | null>> & { characters?: Record<string, string | null> };
export type Draft = Pick<Sent.SavedDraft, "content" | "attachments">;
export type Decision = "once" | "always" | "decline";
export type ModelUse = "chat" | "stories" | "pictures";
export type SearchFilters = { project?: string; author?: string; since?: number; until?: number };

/** Their fields are named by forms that the page builds from a list. */
export type Sampling = Record<string, any>;
export type ModelOptions = Record<string, any>;
export type Content = Record<string, any>;

export interface ShownText {
  text: string;
  source: ScriptSource;
  message: string;
  speaker: string | null;
  depth: number;
  created: number;
}
