import { computed, signal } from "@preact/signals";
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
  /** @type {Partial<Content> | null} */
  #unsaved;
  #saver = new Saver(() => this.#save(), SAVE_AFTER_MS);
  current = signal(EMPTY);
  empty = computed(() => !this.current.value.content.trim() && !this.current.value.attachments.length);
  /** Files that the server is reading. Each promise says whether its own were all attached. */
  arriving = signal(/** @type {Promise<boolean>[]} */ ([]));
  loaded = signal(false);
  tokens = signal(/** @type {number | null} */ (null));
  /** Why the last save failed. */
  problem = signal("");

  /** @param {string | null} id Null for a chat that the server has not heard of. */
  constructor(id) {
    this.#id = id;
    this.#key = `draft.${id ?? "new"}`;
    this.#unsaved = recall(this.#key, /** @type {Partial<Content> | null} */ (null));
    this.current.value = { ...EMPTY, ...this.#unsaved };
  }

  /** Takes what the server has, with any changes made here on top, and sends it those. */
  async sync() {
    const id = this.#id;
    if (!id) return;
    await this.#saver.exclusively(async () => {
      const { tokens, ...saved } = await conversations.draft(id);
      const merged = { ...saved, ...this.#unsaved };
      // An unchanged draft keeps its identity, by which sending it again is told from sending another.
      if (JSON.stringify(merged) !== JSON.stringify(this.current.value)) this.current.value = merged;
      this.tokens.value = tokens;
    });
    this.problem.value = "";
    this.loaded.value = true;
    if (this.#unsaved) this.#saver.schedule();
  }

  /** @param {Partial<Content>} change */
  edit(change) {
    this.current.value = { ...this.current.value, ...change };
    this.#unsaved = { ...this.#unsaved, ...change };
    remember(this.#key, this.#unsaved);
    if (this.#id) this.#saver.schedule();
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
    for (const file of files) {
      const attachment = await attempt(() => messages.readAttachment(file));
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
  handOver(deliver) {
    const sent = this.current.value;
    return this.#saver.exclusively(async () => {
      await deliver(sent);
      const { content, attachments } = this.current.value;
      this.tokens.value = null;
      this.edit({
        content: content.startsWith(sent.content) ? content.slice(sent.content.length) : content,
        attachments: attachments.filter(({ text }) => !sent.attachments.some((gone) => gone.text === text)),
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
    this.#unsaved = null;
    remember(this.#key, null);
  }
}
