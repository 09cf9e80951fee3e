import { html } from "htm/preact";
import { X } from "lucide";
import { cancelDownload, downloadModel, loadModel } from "../../stores/models.js";
import { status } from "../../stores/status.js";
import { IconButton } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";
import { ModelProgress } from "../ui/progress.js";

/** @import { Computer, Download } from "../../services/shapes.js" */

/** @typedef {{ model: string, name: string, bytes: number, downloaded: boolean }} Offered */

export function Downloads() {
  const downloads = status.value?.downloads ?? [];
  return downloads.length > 0 && html`<ul class="rows card" aria-label="Downloads">${downloads.map(Row)}</ul>`;
}

/** @param {{ of: Offered, onGet?: () => void }} props */
export function GetButton({ of: { model, name, downloaded }, onGet }) {
  const isRunning = status.value?.downloads.some((each) => each.model === model && each.state === "running");
  const action = downloaded ? "Use" : isRunning ? "Downloading" : "Download";
  const get = () => {
    (downloaded ? loadModel : downloadModel)(model);
    onGet?.();
  };
  return html`<button class="button" aria-label="${action} ${name}" disabled=${isRunning} onClick=${get}>${action}</button>`;
}

/** @param {{ of: Offered, computer: Computer }} props */
export const DiskWarning = ({ of, computer }) =>
  !of.downloaded && of.bytes > computer.free_disk_bytes && html`<span class="badge bad">Not enough disk</span>`;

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
