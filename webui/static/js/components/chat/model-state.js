import { html } from "htm/preact";
import { shortName } from "../../rendering/format.js";
import { isAdministrator } from "../../stores/session.js";
import { model, modelName } from "../../stores/status.js";
import { Problem } from "../ui/notices.js";
import { ModelProgress } from "../ui/progress.js";

/** Why the model cannot answer just now. */
export function ModelState() {
  if (!model.value || model.value.state === "ready") return null;
  const { state, progress, error, info } = model.value;
  return html`<div class="card model-state">
    <${Problem}>${error}<//>
    ${
      state === "loading"
        ? html`<${ModelProgress} name=${modelName.value} progress=${progress} />`
        : html`<p>No model is loaded. ${isAdministrator.value && html`<a href="/models">Choose one</a>`}</p>`
    }
    ${info && progress?.stage === "downloading" && html`<p class="hint">Meanwhile, ${shortName(info.name)} answers.</p>`}
  </div>`;
}
