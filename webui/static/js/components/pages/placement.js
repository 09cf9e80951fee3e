// Where a model's layers go: the options that decide it, and the plan that came of them.

import { html } from "htm/preact";
import { bytes } from "../../rendering/format.js";
import { readNumber } from "../../rendering/numbers.js";
import { Fold, NumberField, TextField } from "../ui/fields.js";

/** @import { Placement } from "../../services/shapes.js" */

/** @type {(text: string, range: import("../../rendering/numbers.js").Range) => number[] | null} */
function readNumbers(text, range) {
  const parts = text.split(/[\s,;]+/).filter(Boolean);
  return parts.length ? parts.map((part) => readNumber(part, range)) : null;
}

const GPUS = {
  write: (/** @type {string | null} */ device) => device?.match(/\d+/g)?.join(", ") ?? "",
  read: (/** @type {string} */ text) => {
    const numbers = readNumbers(text.replace(/cuda:/gi, ""), { min: 0, max: 1023, whole: true });
    return numbers?.map((number) => `cuda:${number}`).join(",") ?? null;
  },
};

const BUDGETS = {
  write: (/** @type {number[] | null} */ sizes) => sizes?.join(", ") ?? "",
  read: (/** @type {string} */ text) => readNumbers(text.replace(/gb?/gi, ""), { min: 0, max: 1e6 }),
};

/** @param {{ bind: (name: string) => object }} props */
export function PlacementOptions({ bind }) {
  return html`<${Fold} title="Several devices">
    <${TextField} placeholder="As few as will do" ...${GPUS} ...${bind("device")} label="GPUs"
      hint="Those to use, numbered from 0, such as 0, 2." />
    <${TextField} placeholder="All that is free" ...${BUDGETS} ...${bind("gpu_split")}
      hint="The most GB to take on each GPU, such as 20, 7, 7. What fits on none stays in RAM." />
    <${NumberField} min=${1} max=${64} whole placeholder="1" ...${bind("tensor_parallel")}
      hint="Processes that share every layer, each on a GPU or on some cores." />
  <//>`;
}

/** @param {{ placements: Placement[] }} props */
export function PlacementTable({ placements }) {
  const areRanks = placements[1]?.first_layer === 0; // each has a part of every layer
  return html`<div class="placement" role="group" aria-label="Memory on each device" tabindex="0">
    <table>
      <thead>
        <tr>${["Device", "Layers", "Weights", "Cache", "Scratch", "Room"].map((name) => html`<th scope="col">${name}</th>`)}</tr>
      </thead>
      <tbody>
        ${placements.map(
          (placement, rank) => html`<tr>
            <th scope="row">${placement.device}${areRanks && `, rank ${rank}`}</th>
            <td>${placement.layers ? `${placement.first_layer}–${placement.first_layer + placement.layers - 1}` : "Offloaded"}</td>
            ${[placement.weight_bytes, placement.cache_bytes, placement.scratch_bytes, placement.usable_bytes].map((size) => html`<td>${bytes(size)}</td>`)}
          </tr>`,
        )}
      </tbody>
    </table>
  </div>`;
}
