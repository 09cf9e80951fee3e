import { computed, signal } from "@preact/signals";
import { conversations } from "../services/api.js";
import { Refusal } from "../services/http.js";
import { recall, remember } from "../services/local.js";
import { notify } from "./notices.js";
import { Saver } from "./saver.js";
import { model } from "./status.js";
import { probabilitiesShown } from "./view.js";

/** @import { Settings as Values } from "../services/shapes.js" */
/** @import { Thread } from "./thread.js" */

const SAVE_AFTER_MS = 300;
const NEW_CHAT_KEY = "settings.new";
const ALTERNATIVES = 8;

/** @type {Values} */
export const DEFAULT_SETTINGS = {
  system_prompt: "",
  pin_system: true,
  summarize: false,
  stop_at_newline: false,
  prompt_format: null,
  sampling: {},
};

/** A conversation's settings. A change shows at once and is saved soon after. */
export class Settings {
  #thread;
  #changed = signal(/** @type {Values | null} */ (null));
  #saver = new Saver(() => this.#save(), SAVE_AFTER_MS);

  current = computed(() => this.#changed.value ?? this.#thread.tree.conversation.value?.settings ?? DEFAULT_SETTINGS);
  /** Every sampling field, with the model's default where the conversation has none of its own. */
  sampling = computed(() => ({ ...model.value?.sampling, ...this.current.value.sampling }));

  /** @param {Thread} thread */
  constructor(thread) {
    this.#thread = thread;
    if (!thread.stored.peek()) this.#changed.value = recall(NEW_CHAT_KEY, null);
  }

  /** @param {Partial<Values>} change */
  change(change) {
    const { known, stored, tree } = this.#thread;
    if (!known.value || tree.access.value !== "own") return;
    this.#changed.value = { ...this.current.value, ...change };
    if (stored.value) this.#saver.schedule();
    else remember(NEW_CHAT_KEY, this.#changed.value);
  }

  /** @type {(name: string, value: unknown) => void} */
  changeSampling(name, value) {
    const { [name]: _, ...others } = this.current.value.sampling;
    const isDefault = value === null || JSON.stringify(value) === JSON.stringify(model.value?.sampling[name]);
    this.change({ sampling: isDefault ? others : { ...others, [name]: value } });
  }

  /** Where recording probabilities would slow the model, they are asked for only while they are shown. */
  prepareForReply() {
    const logprobs = probabilitiesShown.value && !model.value?.sampling.logprobs ? ALTERNATIVES : null;
    if (logprobs !== (this.current.value.sampling.logprobs ?? null)) this.changeSampling("logprobs", logprobs);
    return this.flush();
  }

  flush() {
    return this.#saver.flush();
  }

  /** A new chat has been stored with these settings, so the next one starts afresh. */
  markStored() {
    remember(NEW_CHAT_KEY, null);
    if (this.#changed.value) this.#saver.schedule();
  }

  async #save() {
    const settings = this.#changed.value;
    try {
      const saved = await conversations.change(this.#thread.id, { settings });
      const { conversation } = this.#thread.tree;
      if (!conversation.value) return;
      conversation.value = { ...conversation.value, settings: saved.settings };
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      notify({ text: error.message, error: true });
      if (error.code !== "invalid") throw error;
    }
    if (this.#changed.value === settings) this.#changed.value = null;
  }
}
