import { html } from "htm/preact";
import { model, promptFormats } from "../../stores/status.js";
import { Choice, Fold, Switch, TextField } from "../ui/fields.js";
import { Presets } from "./presets.js";
import { SAMPLING_FIELDS } from "./sampling-fields.js";

/** @import { Settings as Values } from "../../services/shapes.js" */
/** @import { Settings } from "../../stores/settings.js" */

/** @param {{ settings: Settings, isChat: boolean }} props */
export function SettingsPanel({ settings, isChat }) {
  /** @param {keyof Values} name */
  const bind = (name) => ({
    value: settings.current.value[name],
    onChange: (/** @type {unknown} */ value) => settings.change({ [name]: value }),
  });
  /** @param {string[]} names */
  const sampling = (...names) =>
    model.value &&
    names.map((name) => {
      const { as, ...field } = SAMPLING_FIELDS[name];
      const onChange = (/** @type {unknown} */ value) => settings.changeSampling(name, value);
      return html`<${as} ...${field} value=${settings.sampling.value[name]} onChange=${onChange} />`;
    });
  const formats = [[null, "Automatic"], ...promptFormats.value];
  const adapter = /** @type {string | null} */ (settings.sampling.value.adapter ?? null);

  return html`
    <div class="stack">
      <${Presets} settings=${settings} />
      ${
        isChat &&
        html`<${TextField} label="System prompt" rows=${4} placeholder="You are a patient tutor who…"
          hint="Tells the model who to be and how to answer." ...${bind("system_prompt")} />`
      }
      <${AdapterChoice} chosen=${adapter} onChange=${(/** @type {unknown} */ name) => settings.changeSampling("adapter", name)} />
      ${sampling("temperature", "max_tokens")}
    </div>
    <${Fold} title="Sampling">${sampling("top_p", "min_p", "typical", "top_k", "seed")}<//>
    <${Fold} title="Repetition">
      ${sampling("repetition_penalty", "repetition_range", "repetition_decay", "presence_penalty", "frequency_penalty")}
      ${sampling("dry_multiplier", "dry_base", "dry_allowed_length", "dry_range", "dry_breakers")}
    <//>
    <${Fold} title="Surprise">${sampling("xtc_probability", "xtc_threshold", "mirostat_tau", "mirostat_eta")}<//>
    <${Fold} title="Stopping">
      <${Switch} label="Stop at a new line" hint="Keeps each reply to one line." ...${bind("stop_at_newline")} />
      ${sampling("stop", "ignore_eos")}
    <//>
    ${
      isChat &&
      html`<${Fold} title="Memory and format">
        <${Switch} label="Pin the system prompt" ...${bind("pin_system")}
          hint="Keeps it when old messages no longer fit the context." />
        <${Switch} label="Keep a running summary" ...${bind("summarize")}
          hint="Messages that no longer fit become a summary that you can edit." />
        <${Choice} label="Prompt format" choices=${formats} ...${bind("prompt_format")}
          hint="How the messages are laid out for the model." />
      <//>`
    }
    <${Fold} title="Bans and biases">${sampling("banned_phrases", "banned_tokens", "logit_bias")}<//>
  `;
}

/**
 * An adapter that is no longer loaded stays in the list, so that another can be chosen in its place.
 * @param {{ chosen: string | null, onChange: (name: unknown) => void }} props
 */
function AdapterChoice({ chosen, onChange }) {
  const loaded = model.value?.info?.adapters ?? [];
  if (!loaded.length && !chosen) return null;
  const choices = [[null, `Default (${loaded[0] ?? "none"})`], ...[...loaded, "none"].map((name) => [name, name])];
  if (!choices.some(([name]) => name === chosen)) choices.push([chosen, `${chosen} (not loaded)`]);
  return html`<${Choice} label="Adapter" choices=${choices} value=${chosen} onChange=${onChange}
    hint="A LoRA fine-tune that was loaded with the model." />`;
}
