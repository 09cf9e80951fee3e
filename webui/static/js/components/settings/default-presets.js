import { html } from "htm/preact";
import { thread } from "../../stores/live.js";
import { chooseDefaults, defaults, nameOf, presets } from "../../stores/presets.js";
import { Choice, Fold } from "../ui/fields.js";

/** @typedef {string | null} Id */

export function DefaultPresets() {
  const { chat, scene, characters } = defaults.value;
  const named = presets.value.filter(({ kind }) => kind === "whole").map((preset) => [preset.id, nameOf(preset)]);
  const choices = [[null, "The model’s defaults"], ...named];
  return html`<${Fold} title="Default presets">
    <${Choice} label="New chats" choices=${choices} value=${chat} onChange=${(/** @type {Id} */ chat) => chooseDefaults({ chat })} />
    <${Choice} label="New scenes" choices=${choices} value=${scene} onChange=${(/** @type {Id} */ scene) => chooseDefaults({ scene })} />
    ${thread.value.scene.cast.value.map(
      ({ id, name }) => html`<${Choice} key=${id} label=${name} choices=${[[null, "As the scene"], ...named]}
        hint="New scenes with them alone begin with it. In a group, their turns use its sampling."
        value=${characters[id] ?? null} onChange=${(/** @type {Id} */ preset) => chooseDefaults({ characters: { [id]: preset } })} />`,
    )}
  <//>`;
}
