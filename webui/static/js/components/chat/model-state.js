import { html } from "htm/preact";
import { shortName } from "../../rendering/format.js";
import { isAdministrator } from "../../stores/session.js";
import { nameOf } from "../../stores/status.js";
import { Problem } from "../ui/notices.js";
import { ModelProgress } from "../ui/progress.js";

/** @import { ModelStatus } from "../../services/shapes.js" */

/** @param {{ model: ModelStatus | null }} props Why it cannot answer just now. */
export function ModelState({ model }) {
  if (!model || !(model.state !== "ready" || isComing(model))) return null;
  const { state, progress, error, info } = model;
  return html`<div class="card model-state">
    <${Problem}>${error}<//>
    ${
      state === "none"
        ? html`<p>No model is loaded. ${isAdministrator.value && html`<a href="/models">Choose one</a>`}</p>`
        : html`<${Arrival} model=${model} />`
    }
    ${info && progress?.stage === "downloading" && html`<p class="hint">Meanwhile, ${shortName(info.name)} answers.</p>`}
  </div>`;
}

/** @param {ModelStatus} model */
export const isComing = ({ presence }) => presence === "waiting" || presence === "loading";

/** @param {{ model: ModelStatus }} props */
export function Arrival({ model }) {
  return html`<${ModelProgress} name=${nameOf(model)} progress=${model.progress} />
    ${model.presence === "waiting" && html`<p class="hint">It needs the room of a model that is still in use.</p>`}`;
}
