// The shapes of docs/reference/server-sharing.md: accounts, and the house library.

import type { Credential, Person } from "./shapes.js";

export type OfferKind = "character" | "lorebook" | "preset" | "collection";

export interface Offer {
  kind: OfferKind;
  id: string;
  name: string;
  owner: string;
  owner_name: string;
}

export interface Chosen {
  kind: OfferKind | "model";
  id: string;
  name: string;
}

export interface PasswordReset {
  time: number;
  maker: string | null;
  device: string | null;
}

export interface Account extends Person {
  daily_limit: number | null;
  use: { day: string; replies: number; prompt_tokens: number; reply_tokens: number }[];
  chosen: Chosen[];
  reset_link: Credential | null;
  password_resets: PasswordReset[];
}
