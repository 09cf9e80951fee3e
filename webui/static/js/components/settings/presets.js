import { html } from "htm/preact";
import { useEffect, useState } from "preact/hooks";
import { isBorrowed } from "../../stores/house.js";
import { notify } from "../../stores/notices.js";
import { BUILT_IN, deletePreset, nameOf, presets, refreshPresets, savePreset } from "../../stores/presets.js";
import { DEFAULT_SETTINGS } from "../../stores/settings.js";
import { HouseLinks } from "../people/house.js";
import { AskName } from "../ui/dialog.js";
import { Choice } from "../ui/fields.js";

/** @import { Preset, Settings as Values } from "../../services/shapes.js" */
/** @import { Settings } from "../../stores/settings.js" */

/** @type {Preset} */
const DEFAULTS = {
  id: "",
  name: "The model’s defaults",
  kind: /** @type {const} */ ("whole"),
  settings: DEFAULT_SETTINGS,
};

/**
 * The same text for the same settings, whatever the order of their keys and tools. `logprobs` and the model have their own controls.
 * @param {Values} values
 */
export const fingerprint = ({ sampling: { logprobs: _, ...sampling }, model: _model, tools, ...rest }) =>
  JSON.stringify(
    [{ ...rest, tools: tools.toSorted() }, sampling].map((part) =>
      Object.entries(part)
        .filter(([, value]) => value !== null)
        .sort(),
    ),
  );

const withoutModel = (/** @type {Values} */ { model: _, ...rest }) => rest;

/** @param {{ settings: Settings, reach: string }} props */
export function Presets({ settings, reach }) {
  const [naming, setNaming] = useState(false);
  useEffect(() => void refreshPresets(), []);
  const current = settings.current.value;
  const whole = presets.value.filter(({ kind }) => kind === "whole");
  const match = [DEFAULTS, ...whole].findLast((preset) => fingerprint(preset.settings) === fingerprint(current));
  const choices = [DEFAULTS, ...whole].map((preset) => [preset, nameOf(preset)]);
  const apply = (/** @type {Preset} */ preset) => {
    settings.change(withoutModel(preset.settings));
    if (!match) notify({ text: "Your settings were replaced.", undo: () => settings.change(withoutModel(current)) });
  };
  const hint = html`Settings hold for ${reach}.${" "}
    ${!match && html`<button class="link" onClick=${() => setNaming(true)}>Save as a preset</button>`}
    ${match?.id && match.id !== BUILT_IN && html`<${PresetActions} preset=${match} label="Delete this preset" />`}`;
  return html`
    <${Choice} label="Preset" hint=${hint} value=${match} onChange=${apply}
      choices=${match ? choices : [...choices, [undefined, "Custom"]]} />
    ${
      naming &&
      html`<${AskName} title="Save as a preset" name="" onClose=${() => setNaming(false)}
        onSave=${(/** @type {string} */ name) => savePreset(name, { ...current, model: null })} />`
    }
  `;
}

/** @param {{ preset: Preset, label: string }} props */
export function PresetActions({ preset, label }) {
  const thing = { kind: "preset", id: preset.id };
  return html`${!isBorrowed(thing) && html`<button class="link" onClick=${() => deletePreset(preset)}>${label}</button>`}
    <${HouseLinks} thing=${thing} />`;
}
