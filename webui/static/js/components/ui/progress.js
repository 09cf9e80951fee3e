import { html } from "htm/preact";
import { bytes, percent } from "../../rendering/format.js";

/** @import { Progress } from "../../services/shapes.js" */

/** @param {{ label: string, done: number, total: number }} props With a total of 0, it only shows that work goes on. */
export function Bar({ label, done, total }) {
  const share = total ? Math.min(100, (100 * done) / total) : undefined;
  return html`<div class="bar" role="progressbar" aria-label=${label} aria-valuenow=${share && Math.round(share)}>
    <div class=${total ? "" : "endless"} style=${{ width: `${share ?? 30}%` }} />
  </div>`;
}

const STAGES = {
  downloading: "Downloading",
  calibrating: "Calibrating",
  quantizing: "Quantising",
  loading: "Loading",
  measuring: "Measuring",
  compiling: "Compiling kernels for",
};

/** @param {{ name: string, progress: Progress | null }} props */
export function ModelProgress({ name, progress }) {
  const { stage = "loading", done = 0, total = 0 } = progress ?? {};
  const label = `${STAGES[stage]} ${name}`;
  const amount = stage === "downloading" ? `${bytes(done)} of ${bytes(total)}` : percent(done / total);
  return html`<div class="progress">
    <p><span>${label}…</span>${done > 0 && total > 0 && html`<span class="muted">${amount}</span>`}</p>
    <${Bar} label=${label} done=${done} total=${total} />
  </div>`;
}
