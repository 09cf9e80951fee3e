import { html } from "htm/preact";
import { SlidersHorizontal } from "lucide";
import { useEffect, useRef, useState } from "preact/hooks";
import { bytes, count, parameters, shortName } from "../../rendering/format.js";
import { withoutFlags } from "../../rendering/options.js";
import { cancelSwitch, endedDownloads, listModels, loadModel, unloadModel } from "../../stores/models.js";
import { model, nameOf, otherModels } from "../../stores/status.js";
import { Arrival, isComing } from "../chat/model-state.js";
import { FactLine } from "../ui/facts.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Flame, IconButton } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";
import { AddModel } from "./add-model.js";
import { ModelOptionsDialog } from "./model-options.js";
import { Page } from "./page.js";
import { PlacementTable } from "./placement.js";

/** @import { ListedModel, ModelOptions } from "../../services/shapes.js" */
/** @typedef {{ model: string, options: ModelOptions }} Choice */

export function ModelsPage() {
  const [configuring, setConfiguring] = useState(/** @type {Choice | null} */ (null));
  const { value: local, error } = useFetched(listModels, [
    model.value?.state,
    model.value?.name,
    endedDownloads.value,
    !configuring,
  ]);
  return html`<${Page} title="Models">
    <${Current} onOptions=${setConfiguring} />
    <h2>On this computer</h2>
    ${!local && html`<${Pending} error=${error} />`}
    ${local?.length === 0 && html`<p class="muted">None found. Download one below, or give the path of a folder.</p>`}
    ${
      !!local?.length &&
      html`<ul class="rows card" aria-label="Models on this computer">
        ${local.map((entry) => html`<${Row} key=${entry.model} entry=${entry} onOptions=${setConfiguring} />`)}
      </ul>`
    }
    <h2>Add a model</h2>
    <${AddModel} />
    ${configuring && html`<${ModelOptionsDialog} ...${configuring} onClose=${() => setConfiguring(null)} />`}
  <//>`;
}

/** @param {{ onOptions: (choice: Choice) => void }} props */
function Current({ onOptions }) {
  const card = useRef(/** @type {HTMLElement | null} */ (null));
  // The button that began a load may be a long way down the page.
  useEffect(() => void card.current?.scrollIntoView({ block: "nearest" }), [model.value?.name, model.value?.error]);
  if (!model.value) return null;
  const { state, name, presence, options, info, error } = model.value;
  const traits = info && [
    `${parameters(info.parameters)} parameters`,
    `${info.bits}-bit`,
    `${count(info.context)}-token context`,
    info.devices.join(", ").toUpperCase(),
  ];
  return html`<section ref=${card} class="card stack current ${state}" aria-label="Loaded model">
    <div class="current-head">
      <${Flame} lit=${state === "loading"} />
      <div class="grows">
        ${state === "none" && html`<h2>No model is loaded</h2><p class="hint">Choose one below.</p>`}
        ${state === "loading" && html`<${Arrival} model=${model.value} />`}
        ${state === "ready" && html`<h2>${nameOf(model.value)}</h2><p class="hint"><${FactLine} facts=${traits ?? []} /></p>`}
      </div>
      <div class="buttons">
        ${state === "ready" && html`<button class="button" onClick=${() => onOptions({ model: name ?? "", options })}>Options</button>`}
        ${state === "ready" && html`<button class="button" onClick=${() => unloadModel()}>Unload</button>`}
        ${state === "loading" && html`<button class="button" onClick=${cancelSwitch}>Cancel</button>`}
      </div>
    </div>
    ${state === "loading" && info && html`<p class="hint">${shortName(info.name)} stays loaded until this is ready to take its place.</p>`}
    ${state === "ready" && presence !== "loaded" && html`<p class="hint">${isComing(model.value) ? "It is being loaded again." : "Its memory is free for now. It comes back with the next message, unless you unload it."}</p>`}
    <${Problem} onDismiss=${state === "loading" ? undefined : cancelSwitch}>${error}<//>
    ${info && info.plan.placements.length > 1 && html`<${PlacementTable} placements=${info.plan.placements} />`}
    ${info?.notes.map((note) => html`<p class="hint">${withoutFlags(note)}</p>`)}
  </section>`;
}

/** @param {{ entry: ListedModel, onOptions: (choice: Choice) => void }} props */
function Row({ entry, onOptions }) {
  const { name, fits, spills, problem, needs_bytes: needs } = entry;
  const inUse = model.value?.state === "ready" && model.value.name === entry.model;
  const other = otherModels.value.find((each) => each.name === entry.model);
  const isLoaded = other?.presence === "loaded";
  const presence = inUse ? "Default" : isLoaded ? "Loaded" : other && isComing(other) && "Loading";
  const origin = entry.program ?? (entry.source === "hub" ? entry.model.split("/")[0] : "Folder");
  const facts = [origin, `${bytes(entry.bytes)} on disk`, !!needs && `needs about ${bytes(needs)}`];
  const [verdict, tone] = spills ? ["Partly on the CPU", ""] : fits ? ["Fits", "good"] : ["Too large", "bad"];
  return html`<li class="local-model">
    <p title=${entry.model}>
      <strong>${shortName(name)}</strong>
      ${presence ? html`<span class="badge">${presence}</span>` : fits !== null && html`<span class="badge ${tone}">${verdict}</span>`}
    </p>
    <p class="hint">${problem ?? other?.error ?? html`<${FactLine} facts=${facts} />`}</p>
    ${
      !inUse &&
      !problem &&
      html`<div class="buttons">
        <${IconButton} icon=${SlidersHorizontal} label="Options for ${name}" onClick=${() => onOptions(entry)} />
        ${isLoaded && html`<button class="button" aria-label="Unload ${name}" onClick=${() => unloadModel(entry.model)}>Unload</button>`}
        <button class="button" aria-label=${isLoaded ? `Make default: ${name}` : `Load ${name}`}
          onClick=${() => loadModel(entry.model)}>${isLoaded ? "Make default" : "Load"}</button>
      </div>`
    }
  </li>`;
}
