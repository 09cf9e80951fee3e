import { html } from "htm/preact";
import { useState } from "preact/hooks";
import { shortName } from "../../rendering/format.js";
import { OPTION_LABELS } from "../../rendering/options.js";
import { loadModel, modelProfile, saveProfile } from "../../stores/models.js";
import { model as current, promptFormats } from "../../stores/status.js";
import { Dialog } from "../ui/dialog.js";
import { useFetched } from "../ui/fetched.js";
import { Choice, Fold, NumberField } from "../ui/fields.js";
import { useSubmit } from "../ui/submit.js";
import { ClusterOptions } from "./cluster.js";
import { IdleTime, ModelSettings } from "./model-settings.js";
import { PlacementOptions } from "./placement.js";

/** @import { ModelOptions, ModelProfile } from "../../services/shapes.js" */

/** @type {ModelOptions} Null asks for the default, where leaving an option out would take the server's flag. */
const DEFAULTS = Object.fromEntries(Object.keys(OPTION_LABELS).map((name) => [name, null]));
const COUNT = { min: 1, max: 2 ** 24, whole: true, placeholder: "Automatic" };
const FACTOR = { min: 1e-6, max: 1e12, placeholder: "As is" };

/** @param {{ model: string, options: ModelOptions, onClose: () => void }} props */
export function ModelOptionsDialog({ model, options, onClose }) {
  const [values, setValues] = useState({ ...DEFAULTS, ...options });
  /** @param {keyof typeof OPTION_LABELS} name */
  const bind = (name) => ({
    label: OPTION_LABELS[name],
    value: values[name] ?? null,
    onChange: (/** @type {ModelOptions[string]} */ value) => setValues({ ...values, [name]: value }),
  });
  const { value: saved } = useFetched(() => modelProfile(model), [model]);
  const [changed, setChanged] = useState(/** @type {Partial<ModelProfile> | null} */ (null));
  const profile = saved && { ...saved, ...changed };
  const change = (/** @type {Partial<ModelProfile>} */ part) => setChanged({ ...changed, ...part });
  const onSubmit = useSubmit(async () => {
    if ((!changed || (await saveProfile({ model, ...changed }))) && (await loadModel(model, values))) onClose();
  });
  const save = async (/** @type {{ currentTarget: HTMLButtonElement }} */ event) => {
    const isValid = event.currentTarget.form?.reportValidity();
    if (isValid && (await saveProfile({ model, options: values, ...changed }))) onClose();
  };
  const loaded = current.value?.state === "ready" && current.value.name === model;
  const automatic = [null, "Automatic"];
  const devices = [...new Set(["cpu", "cuda", values.device ?? "cpu"])].map((name) => [
    name,
    String(name).toUpperCase(),
  ]);

  return html`<${Dialog} title=${shortName(model)} onClose=${onClose}>
    <form class="stack" onSubmit=${onSubmit}>
      <${NumberField} ...${COUNT} ...${bind("context")}
        hint="Tokens that a conversation can hold. Changing this does not reload the weights." />
      <${Choice} choices=${[automatic, ...devices]} ...${bind("device")}
        hint="Automatic takes a GPU where there is one." />
      <${Choice} choices=${[automatic, [4, "4 bits"], [8, "8 bits"], [16, "16 bits"]]} ...${bind("bits")}
        hint="Fewer bits are smaller and faster, and more are truer. For unquantised models." />
      ${profile && html`<${IdleTime} profile=${profile} onChange=${change} />`}
      <div>
        ${profile && html`<${ModelSettings} profile=${profile} onChange=${change} />`}
        <${PlacementOptions} bind=${bind} />
        <${Fold} title="Advanced">
          <${Choice} choices=${[automatic, ...promptFormats.value]} ...${bind("prompt_format")}
            hint="For a model that has no chat template, or a wrong one." />
          <${Choice} choices=${[[null, "16 bits"], [8, "8 bits"]]} ...${bind("cache_bits")}
            hint="8 bits hold twice the tokens in the same memory." />
          <${Choice} choices=${[automatic, [false, "Off"]]} ...${bind("vision")}
            hint="Off leaves out the part of a model that sees, which saves memory." />
          <${NumberField} ...${COUNT} ...${bind("cache_tokens")}
            hint="Tokens kept on the device for all conversations together." />
          <${NumberField} ...${COUNT} ...${bind("prefill_chunk")}
            hint="Prompt tokens read in one step. Smaller steps hold up other replies less." />
          <${NumberField} ...${COUNT} max=${1024} ...${bind("threads")} hint="One for each core is best as a rule." />
          <${NumberField} ...${FACTOR} ...${bind("compress_pos_emb")}
            hint="Divides RoPE positions, for models tuned to a longer context that way." />
          <${NumberField} ...${FACTOR} ...${bind("rope_alpha")}
            hint="Stretches the RoPE base, to go past the trained context." />
          <${NumberField} ...${FACTOR} ...${bind("rope_theta")} hint="Replaces the RoPE base." />
        <//>
        <${ClusterOptions} bind=${bind} />
      </div>
      <div class="buttons sheet-foot">
        <button type="button" class="button" onClick=${onClose}>Cancel</button>
        ${!loaded && html`<button type="button" class="button" disabled=${!profile} onClick=${save}>Save</button>`}
        <button class="button primary">${loaded ? "Apply" : "Load"}</button>
      </div>
    </form>
  <//>`;
}
