import { computed } from "@preact/signals";
import { unsaved } from "../services/unsaved.js";
import { notify } from "./notices.js";

/** @import { Signal } from "@preact/signals" */
/** @import { Message } from "../services/shapes.js" */
/** @typedef {{ message: string, opening: boolean, text: string, changed: boolean }} State */

/** The message being edited. This browser keeps the text until it is saved, wherever the reader goes meanwhile. */
export class Edit {
  /** @type {Signal<State | null>} */
  current;
  /** @type {State | null} The edit that is on its way to the server. */
  #saving = null;
  /** Unlike `current`, this does not change with every key. */
  message = computed(() => this.current.value?.message);

  /** @param {string} conversation */
  constructor(conversation) {
    this.current = unsaved(`edit.${conversation}`);
  }

  /**
   * @param {Message} message
   * @param {{ opening?: boolean }} [options] With `opening`, the text is the first words of a new reply.
   */
  begin({ id, content }, { opening = false } = {}) {
    if (this.message.value === id) return;
    this.discard();
    this.current.value = { message: id, opening, text: opening ? "" : content, changed: false };
  }

  /** @param {string} text */
  type(text) {
    this.current.value &&= { ...this.current.value, text, changed: true };
  }

  /** @param {() => Promise<unknown>} send Resolves to nothing if it has failed. */
  async save(send) {
    const state = this.current.value;
    this.#saving = state;
    const isSaved = await send();
    this.#saving = null;
    const isOpen = this.message.value === state?.message;
    if (isSaved && isOpen) this.current.value = null;
    if (!isSaved && !isOpen) this.#offerBack(state);
    return isSaved;
  }

  discard() {
    const state = this.current.value;
    this.current.value = null;
    if (state !== this.#saving) this.#offerBack(state);
  }

  /** @param {State | null} state */
  #offerBack(state) {
    if (state?.changed) notify({ text: "Your edit was discarded.", undo: () => (this.current.value = state) });
  }
}
