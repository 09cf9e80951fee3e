// Presets from SillyTavern, which each stand for only some of the settings, and the layout that one may bring.

import { html } from "htm/preact";
import { notify } from "../../stores/notices.js";
import { nameOf, presets } from "../../stores/presets.js";
import { DEFAULT_SETTINGS } from "../../stores/settings.js";
import { CountedField, formBinding } from "../story/fields.js";
import { Scripts } from "../story/scripts.js";
import { SwitchRow, useSwitchRows } from "../story/switch-row.js";
import { binding, Choice, Fold } from "../ui/fields.js";
import { fingerprint, PresetActions } from "./presets.js";

/** @import { Content, Layout, Preset, Settings as Values } from "../../services/shapes.js" */
/** @import { Settings } from "../../stores/settings.js" */
/** @import { Bound } from "../story/fields.js" */

/** @type {[kind: Preset["kind"], label: string, fields: (keyof Values)[]][]} */
const KINDS = [
  ["sampler", "Samplers", ["sampling"]],
  ["instruct", "Instruct template", ["instruct"]],
  ["context", "Context template", ["layout", "stop_at_newline"]],
  ["system_prompt", "System prompts", ["system_prompt", "post_history"]],
  ["chat_completion", "Chat completion", ["layout", "system_prompt", "post_history", "sampling", "reasoning_effort"]],
];

/** @param {{ settings: Settings }} props Nothing, for someone who has brought none. */
export function StoryPresets({ settings }) {
  const { layout, post_history } = settings.current.value;
  const kinds = KINDS.filter(([kind]) => presets.value.some((preset) => preset.kind === kind));
  if (!(kinds.length || layout || post_history)) return null;
  const bind = binding(settings.current.value, (change) => settings.change(change));
  return html`<${Fold} title="From SillyTavern">
    ${kinds.map(([kind, label, fields]) => html`<${KindChoice} key=${kind} ...${{ settings, kind, label, fields }} />`)}
    <${CountedField} label="Post-history instructions" hint="In a scene, read after the last message." ...${bind("post_history")} />
    ${layout && html`<${LayoutFields} ...${bind("layout")} />`}
  <//>`;
}

/** @param {{ settings: Settings, kind: Preset["kind"], label: string, fields: (keyof Values)[] }} props */
function KindChoice({ settings, kind, label, fields }) {
  const part = (/** @type {Values} */ values) => Object.fromEntries(fields.map((name) => [name, values[name]]));
  const print = (/** @type {Values} */ values) => fingerprint({ ...DEFAULT_SETTINGS, ...part(values) });
  const current = settings.current.value;
  /** @type {Preset} */
  const none = { id: "", name: "None", kind, settings: DEFAULT_SETTINGS };
  const offered = [none, ...presets.value.filter((preset) => preset.kind === kind)];
  const match = offered.find((preset) => print(preset.settings) === print(current));
  const apply = (/** @type {Preset} */ preset) => {
    settings.change(part(preset.settings));
    if (!match) notify({ text: "Your settings were replaced.", undo: () => settings.change(part(current)) });
  };
  const hint = match?.id && html`<${PresetActions} preset=${match} label="Delete “${match.name}”" />`;
  return html`<${Choice} label=${label} hint=${hint} value=${match} onChange=${apply}
    choices=${[...offered.map((preset) => [preset, nameOf(preset)]), ...(match ? [] : [[undefined, "Custom"]])]} />`;
}

/** @param {Bound<Layout | null> & { value: Layout }} props */
function LayoutFields({ value: layout, onChange }) {
  const { bindRow } = useSwitchRows({ value: layout.parts, onChange: (parts) => onChange({ ...layout, parts }) });
  const rows = layout.parts.map(({ name, place, depth }, index) => {
    const where = { system: "In the system prompt", depth: `At depth ${depth}`, end: "After the story" }[place];
    return html`<${SwitchRow} key=${index} title=${name || "Untitled prompt"} summary=${where} form=${PartForm}
      ...${bindRow(index)} onRemove=${undefined} />`;
  });
  return html`<div class="listed">
      <p class="hint">A scene’s prompt is laid out by <bdi>${layout.name}</bdi>.${" "}
        <button class="link" onClick=${() => onChange(null)}>Use Fireside’s layout</button></p>
      <ul class="rows" aria-label="Prompts">${rows}</ul>
    </div>
    ${
      layout.scripts.length > 0 &&
      html`<${Scripts} value=${layout.scripts} onChange=${(/** @type {Layout["scripts"]} */ scripts) => onChange({ ...layout, scripts })} />`
    }`;
}

/** @param {Bound<Content>} form */
function PartForm(form) {
  return html`<div class="stack"><${CountedField} label="Text" rows=${4} ...${formBinding(form)("text")} /></div>`;
}
