import { computed, signal } from "@preact/signals";
import { merge } from "../rendering/merge.js";
import { conversations, messages } from "../services/api.js";
import { Refusal } from "../services/http.js";
import { unsaved } from "../services/unsaved.js";
import { attempt, notify } from "./notices.js";
import { Saver } from "./saver.js";

/** @import { Signal } from "@preact/signals" */
/** @import { Attachment, Draft as Content, SavedDraft } from "../services/shapes.js" */

/**
 * What changes began from, with the checksums of later saves that may or may not have reached the server.
 * @typedef {Omit<SavedDraft, "tokens"> & { unanswered?: number[] }} Base
 */

const MAX_ATTACHMENTS = 20;
/** @type {Content} */
const EMPTY = { content: "", attachments: [] };
const MOST_UNANSWERED = 20;
/** @type {Base} */
const NOTHING_SAVED = { ...EMPTY, version: "" };

/**
 * Unsent text. The server keeps it and lets the model read it ahead. This tab keeps whatever the server does not have
 * yet, with the version that it began from, so that neither a reload, an outage nor another device loses any of it.
 */
export class Draft {
  /** @type {Map<string | null, Draft>} One for each conversation, or an earlier one's late save would cross a later one's. */
  static #known = new Map();
  #id;
  /** @type {Signal<(Content & { base: Base }) | null>} */
  #unsaved;
  #base;
  #saver = new Saver(() => this.#save());
  current = signal(EMPTY);
  empty = computed(() => !this.current.value.content.trim() && !this.current.value.attachments.length);
  hasPicture = computed(() => this.current.value.attachments.some(({ picture }) => picture));
  /** Files that the server is reading. Each promise says whether its own were all attached. */
  arriving = signal(/** @type {Promise<boolean>[]} */ ([]));
  loaded = signal(false);
  tokens = signal(/** @type {number | null} */ (null));
  /** Why the last save failed. */
  problem = this.#saver.problem;

  /** @param {string | null} id Null for a chat that the server has not heard of. */
  static of(id) {
    return Draft.#known.get(id) ?? new Draft(id);
  }

  /** @param {string | null} id */
  constructor(id) {
    Draft.#known.set(id, this);
    this.#id = id;
    this.#unsaved = unsaved(`draft.${id ?? "new"}`);
    const { base = NOTHING_SAVED, ...kept } = this.#unsaved.peek() ?? {};
    this.#base = base;
    this.current.value = { ...EMPTY, ...kept };
  }

  /** The server's, as last heard. */
  get version() {
    return this.#base.version;
  }

  /** Takes what the server has, merged with any changes made here, and sends it those. */
  async sync() {
    if (!this.#id) return;
    await this.#saver.exclusively(() => this.#pull());
    this.problem.value = "";
    this.loaded.value = true;
    if (this.#unsaved.peek()) this.#saver.schedule();
  }

  /** @param {Partial<Content>} change */
  edit(change) {
    this.current.value = { ...this.current.value, ...change };
    this.#unsaved.value = { ...this.current.value, base: this.#base };
    if (this.#id) this.#saver.schedule();
  }

  /** @param {string} words */
  append(words) {
    const { content } = this.current.value;
    this.edit({ content: content + (/\S$/.test(content) ? " " : "") + words });
  }

  /** @param {string} content What the server has saved by itself, as it does while the model writes in a notepad. */
  noteSaved(content) {
    if (this.#unsaved.peek()) return;
    this.#base = { ...this.#base, content };
    this.current.value = { ...this.current.value, content };
  }

  /** @param {File[]} files */
  async attach(files) {
    const arrival = this.#read(files);
    this.arriving.value = [...this.arriving.value, arrival];
    await arrival;
    this.arriving.value = this.arriving.value.filter((other) => other !== arrival);
  }

  /** Waits for the files that are on their way, and says whether all of them came. */
  async attached() {
    return (await Promise.all(this.arriving.value)).every(Boolean);
  }

  /** @param {File[]} files */
  async #read(files) {
    let whole = true;
    for (const [index, file] of files.entries()) {
      if (this.current.value.attachments.length >= MAX_ATTACHMENTS) {
        const rest = files.length - index > 1 ? ` and ${files.length - index - 1} more were` : " was";
        const text = `A message can have ${MAX_ATTACHMENTS} files, so ${file.name}${rest} not attached. Send another message with the rest.`;
        notify({ text, error: true });
        return false;
      }
      const attachment = await attempt(() => messages.readAttachment(this.#id, file));
      if (attachment) this.edit({ attachments: [...this.current.value.attachments, attachment] });
      else whole = false;
    }
    return whole;
  }

  /** @param {Attachment} attachment */
  detach(attachment) {
    this.edit({ attachments: this.current.value.attachments.filter((other) => other !== attachment) });
  }

  flush() {
    return this.#saver.flush();
  }

  /**
   * Clears the draft only once `deliver` has succeeded, and keeps what was typed meanwhile.
   * @param {(draft: Content) => Promise<unknown>} deliver
   */
  submit(deliver) {
    const sent = this.current.value;
    return this.#saver.exclusively(async () => {
      await deliver(sent);
      const { content, attachments } = this.current.value;
      this.tokens.value = null;
      this.#base = NOTHING_SAVED; // sending clears the server's
      this.edit({
        content: content.startsWith(sent.content) ? content.slice(sent.content.length) : content,
        attachments: attachments.filter((file) => !has(sent, file)),
      });
    });
  }

  /** @param {string} id The conversation that a new chat has become. */
  moveTo(id) {
    this.#unsaved.value = null;
    Draft.#known.delete(null);
    Draft.#known.set(id, this);
    this.#id = id;
    this.#unsaved = unsaved(`draft.${id}`);
    this.edit({});
  }

  async #pull() {
    const { tokens, version, ...theirs } = await conversations.draft(/** @type {string} */ (this.#id));
    const base = this.#base.unanswered?.includes(checksum(theirs)) ? theirs : this.#base;
    const mine = this.current.value;
    const isChanged = this.#unsaved.peek() !== null;
    const merged = isChanged ? mergeDrafts(base, theirs, mine) : theirs;
    this.#base = { ...theirs, version };
    // An unchanged draft keeps its identity, by which sending it again is told from sending another.
    if (JSON.stringify(merged) !== JSON.stringify(mine)) this.current.value = merged;
    if (isChanged) this.#unsaved.value = { ...merged, base: this.#base };
    this.tokens.value = tokens;
    if (merged.content !== mine.content && merged.content !== theirs.content) {
      notify({ text: "This text was also changed in another tab or on another device. Both changes are kept." });
    }
  }

  async #save() {
    await this.#push().catch(async (error) => {
      if (!(error instanceof Refusal && error.code === "conflict")) throw error;
      await this.#pull();
      await this.#push();
    });
  }

  async #push() {
    const [id, draft] = [/** @type {string} */ (this.#id), this.current.value];
    this.#base = {
      ...this.#base,
      unanswered: [...(this.#base.unanswered ?? []), checksum(draft)].slice(-MOST_UNANSWERED),
    };
    this.#unsaved.value = { ...draft, base: this.#base };
    const { tokens, version } = await conversations.saveDraft(id, { ...draft, base: this.version });
    this.tokens.value = tokens;
    this.#base = { ...draft, version };
    this.#unsaved.value = this.current.value === draft ? null : { ...this.current.value, base: this.#base };
  }
}

/** @param {Content} draft */
function checksum({ content, attachments }) {
  const text = JSON.stringify([content, ...attachments.map((file) => file.document ?? file.text)]);
  let sum = 0;
  for (let index = 0; index < text.length; index++) sum = (Math.imul(sum, 16777619) + text.charCodeAt(index)) | 0;
  return sum;
}

/** @type {(draft: Content, attachment: Attachment) => boolean} */
function has({ attachments }, file) {
  const identity = (/** @type {Attachment} */ { picture, document, text }) => picture?.id ?? document ?? text;
  return attachments.some((other) => identity(other) === identity(file));
}

/** @type {(base: Content, theirs: Content, mine: Content) => Content} */
function mergeDrafts(base, theirs, mine) {
  const kept = mine.attachments.filter((file) => has(theirs, file) || !has(base, file));
  const added = theirs.attachments.filter((file) => !has(mine, file) && !has(base, file));
  return { content: merge(base.content, theirs.content, mine.content), attachments: [...kept, ...added] };
}
