import { signal } from "@preact/signals";
import * as api from "../services/api.js";
import { newId } from "../services/http.js";
import { attempt, notify } from "./notices.js";

/** @import { Preset, Settings } from "../services/shapes.js" */

export const presets = signal(/** @type {Preset[]} */ ([]));

/** @param {() => Promise<unknown>} [change] */
export function refreshPresets(change) {
  return attempt(async () => {
    await change?.();
    presets.value = await api.presets.list();
    return true;
  });
}

/** @param {Preset} preset */
const put = (preset) => refreshPresets(() => api.presets.save(preset));

/** @type {(name: string, settings: Settings) => Promise<void>} */
export async function savePreset(name, settings) {
  const old = presets.value.find((preset) => preset.name === name && preset.kind === "whole");
  const saved = await put({ id: old?.id ?? newId(), name, settings });
  if (saved && old) notify({ text: `Preset “${name}” replaced.`, undo: () => put(old) });
}

/** @param {Preset} preset */
export async function deletePreset(preset) {
  const deleted = await refreshPresets(() => api.presets.destroy(preset.id));
  if (deleted) notify({ text: `Preset “${preset.name}” deleted.`, undo: () => put(preset) });
}
