// What the server sends and takes for roleplay. docs/reference/server-roleplay.md explains each field.

export type Kind = "character" | "persona" | "lorebook" | "background";

export interface Player {
  id: string;
  kind: Kind;
  name: string;
  portrait: string | null;
}

export interface Item extends Player {
  tags: string[];
  blurb: string;
  favourite: boolean;
  scenes: number;
}

export interface Asset {
  id: string;
  type: string;
  name: string;
  path: string;
  size: number;
  url: string | null;
}

export interface StagePicture {
  id: string;
  character: string;
  type: string;
  name: string;
  path: string;
  url: string;
}

export interface Stage {
  background: string | null;
  pictures: StagePicture[];
}

/** A Character, a Persona, a Lorebook or an Entry. Its form names the fields, and the rest pass through. */
export type Content = Record<string, any>;

export interface WholeItem extends Item {
  version: string;
  content: Content;
}

export interface Note {
  text: string;
  depth: number;
  role: "system" | "user" | "assistant";
}

export interface CastMember {
  character: string;
  colour?: string;
  muted?: boolean;
}

export interface Scene {
  cast: CastMember[];
  order: "model" | "fixed" | "mention" | "manual";
  scenario: string;
  note: Note;
  lorebooks: string[];
  lore_placement: "end" | "file";
  lore_budget: number | null;
  scan_depth: number;
  background?: string | null;
}

export interface LoreActivation {
  book: string;
  title: string;
  why: string;
  tokens: number;
  used: boolean;
  placed: string;
}

export interface Quote {
  message: string;
  name: string;
  text: string;
}

export interface ExactPrompt {
  recalled: Quote[];
  text: string;
  tokens: number;
  lore: LoreActivation[];
  speaker: string | null;
  problems: string[];
  changed: boolean;
  missed: number;
  withheld: number;
}

export type ScriptSource = "player" | "character" | "narrator" | "reasoning" | "lore";

export interface ShownText {
  text: string;
  source: ScriptSource;
  message: string;
  speaker: string | null;
  depth: number;
  created: number;
}

export interface Display {
  texts: string[];
  depths: number[] | null;
  problems: string[];
}

export interface LayoutPart {
  name: string;
  text: string;
  enabled: boolean;
  place: "system" | "depth" | "end";
  depth: number;
}

export interface Layout {
  name: string;
  parts: LayoutPart[];
  scripts: Content[];
}
