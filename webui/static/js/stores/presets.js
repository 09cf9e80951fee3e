import { computed, signal } from "@preact/signals";
import * as api from "../services/api.js";
import { newId } from "../services/http.js";
import { isBorrowed, offerOf } from "./house.js";
import { attempt, notify } from "./notices.js";

/** @import { Defaults, DefaultsChange, Preset, Settings } from "../services/shapes.js" */

export const BUILT_IN = "story";

export const presets = signal(/** @type {Preset[]} */ ([]));
export const defaults = signal(/** @type {Defaults} */ ({ chat: null, scene: null, characters: {} }));
/** What a new chat begins with, if not the model’s defaults. */
export const chatDefault = computed(() => presets.value.find(({ id }) => id === defaults.value.chat)?.settings);

/** @param {Preset} preset */
export function nameOf({ id, name }) {
  const thing = { kind: "preset", id };
  return isBorrowed(thing) ? `${name} (from ${offerOf(thing)?.owner_name})` : name;
}

export async function loadPresets() {
  [presets.value, defaults.value] = await Promise.all([api.presets.list(), api.presets.defaults()]);
}

/** @param {() => Promise<unknown>} [change] */
export function refreshPresets(change) {
  return attempt(async () => {
    await change?.();
    await loadPresets();
    return true;
  });
}

/** @param {DefaultsChange} change */
export const chooseDefaults = (change) => refreshPresets(() => api.presets.changeDefaults(change));

/** @param {Preset} preset */
const put = (preset) => refreshPresets(() => api.presets.save(preset));

/** @type {(name: string, settings: Settings) => Promise<void>} */
export async function savePreset(name, settings) {
  const old = presets.value.find(
    (preset) => preset.id !== BUILT_IN && nameOf(preset) === name && preset.kind === "whole",
  );
  const saved = await put({ id: old?.id ?? newId(), name, settings, kind: "whole" });
  if (saved && old) notify({ text: `Preset “${name}” replaced.`, undo: () => put(old) });
}

/** @param {Preset} preset */
export async function deletePreset(preset) {
  const deleted = await refreshPresets(() => api.presets.destroy(preset.id));
  if (deleted) notify({ text: `Preset “${preset.name}” deleted.`, undo: () => put(preset) });
}
