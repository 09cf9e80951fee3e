import { html } from "htm/preact";
import { X } from "lucide";
import { useState } from "preact/hooks";
import { cancelDownload, downloadModel, loadModel } from "../../stores/models.js";
import { status } from "../../stores/status.js";
import { withValue } from "../ui/fields.js";
import { IconButton } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";
import { ModelProgress } from "../ui/progress.js";

/** @import { Download } from "../../services/shapes.js" */

const LOOKS_LIKE_PATH = /^([/\\~.]|[A-Za-z]:[/\\])/;

export function Downloads() {
  const [typed, setTyped] = useState("");
  const name = typed.trim();
  const isPath = LOOKS_LIKE_PATH.test(name);
  const onSubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    (isPath ? loadModel : downloadModel)(name);
  };
  const downloads = status.value?.downloads ?? [];
  return html`
    <form class="field" onSubmit=${onSubmit}>
      <div class="field-head">
        <input class="input grows" aria-label="Hugging Face id or path" aria-describedby="download-hint" required
          placeholder="HuggingFaceTB/SmolLM2-360M-Instruct" autocapitalize="off" spellcheck=${false}
          value=${typed} onInput=${withValue(setTyped)} />
        <button class="button primary">${isPath ? "Load" : "Download"}</button>
      </div>
      <p id="download-hint" class="hint">
        A Hugging Face id or address, such as owner/name:Q4_K_M, or the path of a folder or a GGUF file.
      </p>
    </form>
    ${downloads.length > 0 && html`<ul class="rows card" aria-label="Downloads">${downloads.map(Row)}</ul>`}
  `;
}

/** @param {Download} download */
function Row({ model, state, progress, error }) {
  const dismiss = html`<${IconButton} icon=${X} label="Dismiss ${model}" onClick=${() => cancelDownload(model)} />`;
  if (state === "running") {
    return html`<li key=${model}>
      <div class="grows"><${ModelProgress} name=${model} progress=${progress ?? { stage: "downloading" }} /></div>
      <button class="button" onClick=${() => cancelDownload(model)}>Cancel</button>
    </li>`;
  }
  return html`<li key=${model}>
    <div class="grows">
      <strong>${model}</strong>
      ${state === "done" ? html`<p class="hint">Downloaded.</p>` : html`<${Problem}>${error}<//>`}
    </div>
    ${
      state === "done"
        ? html`<button class="button" onClick=${() => loadModel(model)}>Load</button>`
        : html`<button class="button" onClick=${() => downloadModel(model)}>Try again</button>`
    }
    ${dismiss}
  </li>`;
}
