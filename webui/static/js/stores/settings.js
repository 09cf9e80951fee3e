import { computed, signal } from "@preact/signals";
import { models } from "../services/api.js";
import { Refusal } from "../services/http.js";
import { addToListPatch, patchedList } from "./list-patch.js";
import { notify } from "./notices.js";
import { chatDefault } from "./presets.js";
import { Changes } from "./saver.js";
import { probabilitiesShown } from "./view.js";

/** @import { Sampling, SettingField, Settings as Values } from "../services/shapes.js" */
/** @import { ListPatch } from "./list-patch.js" */
/** @import { Thread } from "./thread.js" */
/** @typedef {Partial<Omit<Values, "tools">> & { tools?: ListPatch }} Patch */

const ALTERNATIVES = 8;

/** @type {Values} */
export const DEFAULT_SETTINGS = {
  model: null,
  system_prompt: "",
  pin_system: true,
  summarize: true,
  stop_at_newline: false,
  prompt_format: null,
  instruct: null,
  layout: null,
  post_history: "",
  reasoning_effort: null,
  reasoning_budget: null,
  tools: [],
  sampling: {},
};

export const samplingFields = signal(/** @type {SettingField[]} */ ([]));

export async function loadSamplingFields() {
  samplingFields.value = await models.samplingFields();
}

/** @type {(sampling: Sampling, name: string, value: unknown, defaults?: Sampling) => Sampling} The model's default is left unsaid. */
export function withSampling(sampling, name, value, defaults) {
  const { [name]: _, ...others } = sampling;
  const isDefault = value === null || JSON.stringify(value) === JSON.stringify(defaults?.[name]);
  return isDefault ? others : { ...others, [name]: value };
}

/**
 * A patch names only what was changed here, so that saving it keeps what another device has changed meanwhile.
 * In its `sampling`, null takes a field out.
 * @type {(settings: Values, patch?: Patch | null) => Values}
 */
export function patched(settings, patch) {
  const kept = Object.entries({ ...settings.sampling, ...patch?.sampling }).filter(
    ([name]) => patch?.sampling?.[name] !== null,
  );
  return {
    ...settings,
    ...patch,
    tools: patchedList(settings.tools, patch?.tools),
    sampling: Object.fromEntries(kept),
  };
}

/** @type {(patch: Patch | null | undefined, shown: Values, change: Partial<Values>) => Patch} */
export function addToPatch(patch, shown, change) {
  const [before, after] = [shown.sampling, change.sampling ?? shown.sampling];
  const changed = Object.keys({ ...before, ...after }).filter((name) => before[name] !== after[name]);
  const sampling = Object.fromEntries(changed.map((name) => [name, after[name] ?? null]));
  const tools = addToListPatch(patch?.tools, shown.tools, change.tools ?? shown.tools);
  return { ...patch, ...change, tools, sampling: { ...patch?.sampling, ...sampling } };
}

/** A conversation's settings. A change shows at once, and this tab keeps it until the server has it. */
export class Settings {
  #thread;
  /** @type {Changes<Patch>} */
  #changes;

  current = computed(() => {
    const stored = this.#thread.tree.conversation.value?.settings;
    return patched(stored ?? chatDefault.value ?? DEFAULT_SETTINGS, this.#changes.unsaved.value);
  });
  /** Every sampling field, with the model's default where the conversation has none of its own. */
  sampling = computed(() => ({ ...this.#thread.model.status.value?.sampling, ...this.current.value.sampling }));

  /** To store a new chat with. If none were changed the server chooses, as this tab may not know the default yet. */
  chosen = computed(() => (this.#changes.unsaved.value ? this.current.value : undefined));

  /** @param {Thread} thread */
  constructor(thread) {
    this.#thread = thread;
    this.#changes = new Changes(`settings.${thread.stored.peek() ? thread.id : "new"}`, (patch) => this.#save(patch));
    if (thread.stored.peek()) this.#changes.resume();
  }

  /** @param {Partial<Values>} change */
  change(change) {
    const { known, stored, tree } = this.#thread;
    if (!known.value || tree.access.value !== "own") return;
    const changes = this.#changes.unsaved;
    changes.value = addToPatch(changes.value, this.current.value, change);
    if (stored.value) this.#changes.schedule();
  }

  /** @type {(name: string, value: unknown) => void} */
  changeSampling(name, value) {
    const defaults = this.#thread.model.status.value?.sampling;
    this.change({ sampling: withSampling(this.current.value.sampling, name, value, defaults) });
  }

  /** Where recording probabilities would slow the model, they are asked for only while they are shown. */
  prepareForReply() {
    const logprobs =
      probabilitiesShown.value && !this.#thread.model.status.value?.sampling.logprobs ? ALTERNATIVES : null;
    if (logprobs !== (this.current.value.sampling.logprobs ?? null)) this.changeSampling("logprobs", logprobs);
    return this.flush();
  }

  flush() {
    return this.#changes.flush();
  }

  markStored() {
    this.#changes.moveTo(`settings.${this.#thread.id}`);
  }

  /** @param {Patch} patch */
  async #save(patch) {
    try {
      await this.#thread.tree.save(["settings"], ({ settings }) => ({ settings: patched(settings, patch) }));
    } catch (error) {
      if (error instanceof Refusal) notify({ text: error.message, error: true });
      throw error;
    }
  }
}
