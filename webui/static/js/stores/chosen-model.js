// The model that answers in a conversation, which need not be the server's current one.

import { computed, signal } from "@preact/signals";
import { models } from "../services/api.js";
import { model as current, nameOf, otherModels } from "./status.js";

/** @import { ModelChoice, ModelStatus } from "../services/shapes.js" */
/** @import { Thread } from "./thread.js" */

/** Those that this person may name. */
export const choices = signal(/** @type {ModelChoice[]} */ ([]));

export async function loadChoices() {
  choices.value = await models.choices().catch(() => choices.value);
}

export class ChosenModel {
  #thread;
  /** Unless it is left to the server: a name that this person may not use counts as none. */
  choice = computed(() => choices.value.find(({ name }) => name === this.#thread.settings.current.value.model));
  status = computed(() => this.#status());
  name = computed(() => nameOf(this.status.value));
  isTextOnly = computed(() => {
    const { state, info } = this.status.value ?? {};
    return state === "ready" && !!info && !info.vision;
  });

  /** @param {Thread} thread */
  constructor(thread) {
    this.#thread = thread;
  }

  /** @param {string | null} name Null follows the current model. */
  choose(name) {
    this.#thread.settings.change({ model: name });
  }

  /** @returns {ModelStatus | null} */
  #status() {
    const { settings, tree } = this.#thread;
    const first = current.value;
    if (!first) return null;
    const mayUseCurrent = !first.name || choices.value.some(({ model }) => model === first.name);
    const isMine = tree.access.value === "own";
    const choice = this.choice.value ?? (isMine && !mayUseCurrent && first.state === "ready" ? choices.value[0] : null);
    if (choice) return statusOf(choice);
    // In another's room, the choice is among the models that they may use.
    return otherModels.value.find(({ info }) => !isMine && info?.name === settings.current.value.model) ?? first;
  }
}

/**
 * The server reports only those that have been asked for since it started.
 * @param {ModelChoice} choice
 * @returns {ModelStatus | null}
 */
export function statusOf({ model, name, sampling }) {
  if (!current.value || current.value.name === model) return current.value;
  const unloaded = { state: "ready", presence: "unloaded", info: null, progress: null, error: null, can_reason: false };
  const known = otherModels.value.find((other) => other.name === model);
  return /** @type {ModelStatus} */ (known?.info ? known : { ...current.value, ...unloaded, ...known, name, sampling });
}
