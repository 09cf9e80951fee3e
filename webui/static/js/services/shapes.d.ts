// What the server sends and takes. docs/reference/server.md explains each field.

import type { Item, Layout, Scene } from "./story-shapes.js";

export interface Listing {
  id: string;
  kind: "chat" | "notepad";
  title: string;
  updated: number;
  pinned: boolean;
  trashed: boolean;
  replying: boolean;
  access: Access;
  shared: boolean;
  project: string | null;
  archived: boolean;
}

export type SearchFilters = { project?: string; author?: string; since?: number; until?: number };

export interface Conversation extends Listing {
  settings: Settings;
  leaf: string | null;
  scene: Scene | null;
  persona: string | null;
  members: (Omit<Person, "role"> & { access: Access })[];
  answers: "always" | "asked" | "round";
  away: string[];
  absentees: string[];
  memory: { start: string | null; tokens: number | null; summary: string };
}

export type Sampling = Record<string, unknown>;

export interface SamplingField {
  name: string;
  type: "number" | "integer" | "boolean" | "phrases" | "token_ids" | "token_biases";
  group: string;
  label: string;
  help: string;
  slider: [min: number, max: number, step: number] | null;
  placeholder: string;
  minimum: number | null;
  exclusive_minimum: number | null;
  maximum: number | null;
}

export interface Settings {
  model: string | null;
  system_prompt: string;
  pin_system: boolean;
  summarize: boolean;
  stop_at_newline: boolean;
  prompt_format: string | null;
  instruct: { name: string } | null;
  layout: Layout | null;
  post_history: string;
  reasoning_effort: string | null;
  reasoning_budget: number | null;
  tools: string[];
  sampling: Sampling;
}

export interface DefaultPresets {
  chat: string | null;
  scene: string | null;
  characters: Record<string, string | null>;
}

export interface QuickReply {
  id: string;
  label: string;
  text: string;
  action: "send" | "insert" | "direct";
  shown_in: "all" | "scenes" | "chats" | "none";
}

export interface Audience {
  whisper?: string[];
  absent?: string[];
}

export interface Message {
  id: string;
  parent: string | null;
  depth: number;
  siblings: string[];
  role: "user" | "assistant" | "system" | "tool";
  name: string | null;
  author: string | null;
  speaker: string | null;
  audience: Audience;
  direction: string;
  content: string;
  reasoning: string;
  reasoning_seconds: number;
  attachments: Attachment[];
  sources: Source[];
  created: number;
  hidden: boolean;
  deleted: boolean;
  status: "writing" | "done" | "length" | "stopped" | "interrupted" | "failed" | "pending" | "declined";
  call: ToolCall | null;
  error: string | null;
  model: string | null;
  usage: Usage | null;
  probabilities: boolean;
}

export interface Attachment {
  name: string;
  text: string;
  picture?: { id: string; width: number; height: number };
  tokens: number | null;
  document: string | null;
}

export interface Source {
  document: string;
  name: string;
  place: string;
  start: number;
  end: number;
}

export interface Passage {
  start: number;
  place: string;
  text: string;
}

export interface IndexStatus {
  passages: number;
  embedded: number;
  working: boolean;
  download: Progress | null;
  problem: string | null;
}

export interface ToolCall {
  server: string;
  tool: string;
  arguments: Record<string, unknown>;
}

export type Decision = "once" | "always" | "decline";

export interface ToolServer {
  name: string;
  tools: { name: string; description: string; allowed: boolean }[];
  setup: ToolServerSetup | null;
}

export interface ToolServerSetup {
  target: string;
  timeout_seconds: number;
  everyone: boolean;
  people: string[];
  problem: string | null;
  log: string;
}

export interface Usage {
  prompt_tokens: number;
  cached_tokens: number;
  reply_tokens: number;
  first_token_seconds: number;
  tokens_per_second: number;
}

export interface Draft {
  content: string;
  attachments: Attachment[];
}

export interface SavedDraft extends Draft {
  version: string;
}

export interface Token {
  id: number | null;
  text: string;
  probability: number | null;
  alternatives: { id: number; text: string; probability: number }[];
}

export interface Update {
  id: string;
  seq: number;
  reset: boolean;
  conversation: Conversation | null;
  messages: Message[];
  growth: { message: string; text: string; reasoning?: string; reasoning_seconds?: number }[];
  reading: { message: string; read_tokens: number; prompt_tokens: number } | null;
  waiting: { message: string; place: number } | null;
}

export type Access = "own" | "play" | "read";

export type PersonRole = "administrator" | "member" | "managed";

export interface Person {
  id: string;
  name: string;
  role: PersonRole;
}

export interface Session {
  shared: boolean;
  claimed: boolean;
  person: Person | null;
  device: string | null;
}

export interface Credential {
  id: string;
  kind: "device" | "key" | "invitation" | "reset";
  person: string;
  name: string;
  created: number;
  used: number | null;
  expires: number | null;
  places: number | null;
  role: PersonRole | null;
}

export interface Scannable {
  url: string;
  qr: string;
}

export interface Presence {
  id: string;
  present: string[];
  typing: string[];
}

export interface Hit {
  conversation: Listing;
  message: string | null;
  snippet: string[];
  source: "title" | "notepad" | "message";
}

export interface Trash {
  deleted_messages: number;
  backed_up_until: number | null;
  manual_backups: number;
}

export interface Preset {
  id: string;
  name: string;
  settings: Settings;
  kind?: "whole" | "sampler" | "instruct" | "context" | "system_prompt" | "chat_completion";
}

export interface ImportReport {
  formats: string[];
  imported: Listing[];
  projects: string[];
  library: Item[];
  presets: string[];
  scripts: string[];
  quick_replies: string[];
  duplicates: number;
  skipped: string[];
}

export type ModelOptions = Record<string, string | string[] | number | number[] | boolean | null>;

export interface LocalModel {
  model: string;
  name: string;
  source: "folder" | "hub";
  program: string | null;
  bytes: number;
  needs_bytes: number | null;
  fits: boolean | null;
  spills: boolean;
  problem: string | null;
  loaded: boolean;
  options: ModelOptions;
}

export type ModelUse = "chat" | "stories" | "pictures";

export interface Computer {
  memory_rates: Record<string, number | null>;
  free_disk_bytes: number;
}

export interface Recommendation {
  model: string;
  name: string;
  bytes: number;
  place: "gpu" | "split" | "cpu";
  tokens_per_second: number | null;
  downloaded: boolean;
}

export interface Recommendations {
  models: Record<ModelUse, Recommendation[]>;
  computer: Computer;
}

export interface HubResult {
  model: string;
  downloads: number;
  gated: boolean;
  format: "gguf" | "safetensors" | null;
  runs: boolean;
}

export interface FilePreview extends Omit<Recommendation, "place"> {
  companions: string[];
  problem: string | null;
  needs_bytes: number | null;
  plan: Plan | null;
}

export interface RepositoryPreview {
  repo: string;
  files: FilePreview[];
  login_command: string | null;
  computer: Computer;
}

export interface Plan {
  context: number;
  placements: Placement[];
}

export interface Placement {
  device: string;
  first_layer: number;
  layers: number;
  weight_bytes: number;
  cache_bytes: number;
  scratch_bytes: number;
  usable_bytes: number;
}

export interface ModelInfo {
  name: string;
  path: string;
  family: string;
  parameters: number;
  format: string;
  bits: number;
  group_size: number | null;
  devices: string[];
  kernels: string;
  kernels_description: string;
  vision: object | null;
  context: number;
  weight_bytes: number;
  cache_bytes: number;
  plan: Plan;
  adapters: string[];
  notes: string[];
}

export interface Progress {
  stage: "downloading" | "calibrating" | "quantizing" | "loading" | "compiling";
  done: number;
  total: number;
}

export interface Download {
  model: string;
  state: "running" | "done" | "failed";
  progress: Progress | null;
  error: string | null;
}

export interface ReplicaStatus {
  state: "ready" | "starting";
  machine: string | null;
  running: number;
  waiting: number;
  generated_tokens: number;
  restarts: number;
  error: string | null;
}

export interface EngineStatus {
  running: number;
  waiting: number;
  pool_tokens: number;
  active_tokens: number;
  cached_tokens: number;
  host_cache_bytes: number;
  disk_cache_bytes: number;
  generated_tokens: number;
  read_tokens: number;
  reused_tokens: number;
  replicas: ReplicaStatus[];
}

export interface ModelStatus {
  state: "none" | "loading" | "ready";
  presence: "unloaded" | "waiting" | "loading" | "loaded";
  name: string | null;
  options: ModelOptions;
  progress: Progress | null;
  error: string | null;
  info: ModelInfo | null;
  sampling: Sampling;
  can_reason: boolean;
  is_starter: boolean;
  prompt_formats: string[];
}

export interface ModelChoice {
  name: string;
  model: string;
  sampling: Sampling;
}

export interface ModelProfile {
  model: string;
  options: ModelOptions;
  recommended: Sampling;
  settings: { idle_minutes: number | null; chat_template: string; sampling: Sampling };
  users: { everyone: boolean; people: string[] };
}

export interface RequestRecord {
  id: string;
  person: string;
  route: string;
  key: string | null;
  model: string | null;
  state: "waiting" | "running" | "ended";
  began: number;
  seconds: number;
  prompt_tokens: number;
  cached_tokens: number;
  reply_tokens: number;
  tokens_per_second: number;
  error: string | null;
}

export interface Status {
  time: number;
  queued_replies: number;
  model: ModelStatus;
  other_models: ModelStatus[];
  engine: EngineStatus | null;
  memory: { engine_bytes: number; free_bytes: number; total_bytes: number };
  downloads: Download[];
}
