import { computed, signal } from "@preact/signals";
import { recall, remember } from "../services/local.js";
import { notify } from "./notices.js";

/** @import { Message } from "../services/shapes.js" */
/** @typedef {{ message: string, opening: boolean, text: string, changed: boolean }} State */

/** The message being edited. This browser keeps the text until it is saved, wherever the reader goes meanwhile. */
export class Edit {
  #key;
  current = signal(/** @type {State | null} */ (null));
  /** Unlike `current`, this does not change with every key. */
  message = computed(() => this.current.value?.message);

  /** @param {string} conversation */
  constructor(conversation) {
    this.#key = `edit.${conversation}`;
    this.current.value = recall(this.#key, null);
  }

  /**
   * @param {Message} message
   * @param {{ opening?: boolean }} [options] With `opening`, the text is the first words of a new reply.
   */
  begin({ id, content }, { opening = false } = {}) {
    if (this.message.value === id) return;
    this.discard();
    this.#set({ message: id, opening, text: opening ? "" : content, changed: false });
  }

  /** @param {string} text */
  type(text) {
    this.#set(this.current.value && { ...this.current.value, text, changed: true });
  }

  end() {
    this.#set(null);
  }

  discard() {
    const state = this.current.value;
    this.end();
    if (state?.changed) notify({ text: "Your edit was discarded.", undo: () => this.#set(state) });
  }

  /** @param {State | null} state */
  #set(state) {
    this.current.value = state;
    remember(this.#key, state?.changed ? state : null);
  }
}
