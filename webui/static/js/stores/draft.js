import { signal } from "/static/vendor/preact.js";
import { conversations, messages } from "../services/api.js";
import { recall, remember } from "../services/local.js";
import { attempt, explain } from "./notices.js";
import { Saver } from "./saver.js";

/** @import { Attachment, Draft as Content } from "../services/shapes.js" */

const SAVE_AFTER_MS = 400;
/** @type {Content} */
const EMPTY = { content: "", attachments: [] };

/**
 * Unsent text. The server keeps it and lets the model read it ahead.
 * This browser keeps whatever the server does not have yet, so a reload or an outage loses nothing.
 */
export class Draft {
  #id;
  #key;
  #unsaved;
  #saver = new Saver(() => this.#save(), SAVE_AFTER_MS);
  current = signal(EMPTY);
  loaded = signal(false);
  tokens = signal(/** @type {number | null} */ (null));
  /** Why the last save failed. */
  problem = signal("");

  /** @param {string | null} id Null for a chat that the server has not heard of. */
  constructor(id) {
    this.#id = id;
    this.#key = `draft.${id ?? "new"}`;
    const kept = recall(this.#key, EMPTY);
    this.current.value = kept;
    this.#unsaved = kept !== EMPTY;
  }

  /** Sends the server what it lacks, or else takes what it has. */
  async sync() {
    const id = this.#id;
    if (id && this.#unsaved) this.#saver.schedule();
    else if (id) {
      const before = this.current.value;
      const { tokens, ...draft } = await this.#saver.exclusively(() => conversations.draft(id));
      if (this.current.value === before) {
        this.current.value = draft;
        this.tokens.value = tokens;
      }
    }
    this.loaded.value = true;
  }

  /** @param {Partial<Content>} change */
  edit(change) {
    this.current.value = { ...this.current.value, ...change };
    this.#unsaved = true;
    remember(this.#key, this.current.value);
    if (this.#id) this.#saver.schedule();
  }

  /** @param {File[]} files */
  async attach(files) {
    for (const file of files) {
      const attachment = await attempt(() => messages.readAttachment(file));
      if (attachment) this.edit({ attachments: [...this.current.value.attachments, attachment] });
    }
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
  handOver(deliver) {
    const sent = this.current.value;
    return this.#saver.exclusively(async () => {
      await deliver(sent);
      const { content, attachments } = this.current.value;
      this.tokens.value = null;
      this.edit({
        content: content.startsWith(sent.content) ? content.slice(sent.content.length) : content,
        attachments: attachments.filter((attachment) => !sent.attachments.includes(attachment)),
      });
    });
  }

  /** @param {string} id The conversation that a new chat has become. */
  moveTo(id) {
    remember(this.#key, null);
    this.#id = id;
    this.#key = `draft.${id}`;
    this.edit({});
  }

  async #save() {
    const draft = this.current.value;
    try {
      this.tokens.value = (await conversations.saveDraft(/** @type {string} */ (this.#id), draft)).tokens;
      this.problem.value = "";
    } catch (error) {
      this.problem.value = explain(error);
      throw error;
    }
    if (this.current.value !== draft) return;
    this.#unsaved = false;
    remember(this.#key, null);
  }
}
