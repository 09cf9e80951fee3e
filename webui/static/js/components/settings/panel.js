import { html } from "htm/preact";
import { isManaged } from "../../stores/session.js";
import { samplingFields } from "../../stores/settings.js";
import { promptFormats } from "../../stores/status.js";
import { MemorySwitch } from "../memory/panel.js";
import { binding, Choice, Fold, NumberField, Switch, TextField } from "../ui/fields.js";
import { DefaultPresets } from "./default-presets.js";
import { Presets } from "./presets.js";
import { QuickReplySettings } from "./quick-replies.js";
import { SamplingField } from "./sampling-fields.js";
import { StoryPresets } from "./story-presets.js";

/** @import { ModelStatus } from "../../services/shapes.js" */
/** @import { Settings } from "../../stores/settings.js" */

const EFFORTS = [
  [null, "Automatic"],
  ["none", "Off"],
  ["low", "Low"],
  ["medium", "Medium"],
  ["high", "High"],
];

/** @param {{ settings: Settings, model: ModelStatus | null, isChat: boolean, reach?: string }} props */
export function SettingsPanel({ settings, model, isChat, reach = "this conversation only" }) {
  const bind = binding(settings.current.value, (change) => settings.change(change));
  const mayInstruct = isChat && !isManaged.value;
  const fields = model ? samplingFields.value : [];
  /** @param {string} group */
  const sampling = (group) =>
    fields
      .filter((field) => field.group === group)
      .map(
        (field) => html`<${SamplingField} key=${field.name} field=${field} value=${settings.sampling.value[field.name]}
        onChange=${(/** @type {unknown} */ value) => settings.changeSampling(field.name, value)} />`,
      );
  const [main, ...folded] = new Set(fields.map(({ group }) => group));
  const oneLine = html`<${Switch} label="Stop at a new line" hint="Keeps each reply to one line." ...${bind("stop_at_newline")} />`;
  const { instruct, prompt_format } = settings.current.value;
  const formats = [[null, "Automatic"], ...promptFormats.value, ...(instruct ? [[instruct, instruct.name]] : [])];
  const chooseFormat = (/** @type {string | null} */ name) => settings.change({ prompt_format: name, instruct: null });
  const adapter = /** @type {string | null} */ (settings.sampling.value.adapter ?? null);

  return html`
    <div class="stack">
      <${Presets} settings=${settings} reach=${reach} />
      ${
        mayInstruct &&
        html`<${TextField} label="System prompt" rows=${4} placeholder="You are a patient tutor who…"
          hint="Tells the model who to be and how to answer." ...${bind("system_prompt")} />`
      }
      <${AdapterChoice} loaded=${model?.info?.adapters ?? []} chosen=${adapter} onChange=${(/** @type {unknown} */ name) => settings.changeSampling("adapter", name)} />
      ${isChat && model?.can_reason && html`<${Thinking} effort=${bind("reasoning_effort")} budget=${bind("reasoning_budget")} />`}
      ${sampling(main)}
    </div>
    ${mayInstruct && html`<${StoryPresets} settings=${settings} />`}
    ${folded.map((group) => html`<${Fold} key=${group} title=${group}>${group === "Stopping" && oneLine}${sampling(group)}<//>`)}
    ${
      isChat &&
      html`<${Fold} title="Memory and format">
        <${Switch} label="Pin the system prompt" ...${bind("pin_system")}
          hint="Keeps it when old messages no longer fit the context." />
        <${MemorySwitch} settings=${settings} />
        ${
          mayInstruct &&
          html`<${Choice} label="Prompt format" choices=${formats} value=${instruct ?? prompt_format} onChange=${chooseFormat}
            hint="How the messages are laid out for the model." />`
        }
      <//>`
    }
    ${isChat && html`<${DefaultPresets} /><${QuickReplySettings} />`}
  `;
}

/** @param {Record<"effort" | "budget", { value: unknown, onChange: (value: unknown) => void }>} props */
function Thinking({ effort, budget }) {
  const choices = EFFORTS.some(([value]) => value === effort.value)
    ? EFFORTS
    : [...EFFORTS, [effort.value, effort.value]];
  return html`
    <${Choice} label="Thinking" choices=${choices} ...${effort}
      hint="How long the model reasons before it answers. Automatic is off in stories." />
    ${
      effort.value !== "none" &&
      html`<${NumberField} label="Thinking budget" min=${0} max=${2 ** 24} whole placeholder="Auto" ...${budget}
        hint="After this many tokens it stops thinking and answers." />`
    }
  `;
}

/**
 * An adapter that is no longer loaded stays in the list, so that another can be chosen in its place.
 * @param {{ loaded: string[], chosen: string | null, onChange: (name: unknown) => void }} props
 */
function AdapterChoice({ loaded, chosen, onChange }) {
  if (!loaded.length && !chosen) return null;
  const choices = [[null, `Default (${loaded[0] ?? "none"})`], ...[...loaded, "none"].map((name) => [name, name])];
  if (!choices.some(([name]) => name === chosen)) choices.push([chosen, `${chosen} (not loaded)`]);
  return html`<${Choice} label="Adapter" choices=${choices} value=${chosen} onChange=${onChange}
    hint="A LoRA fine-tune that was loaded with the model." />`;
}
