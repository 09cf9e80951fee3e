// The model and the machine, as the server last reported them.

import { computed, signal } from "@preact/signals";
import { shortName } from "../rendering/format.js";
import { models } from "../services/api.js";

/** @import { ModelStatus, Status } from "../services/shapes.js" */

export const SPEED_SECONDS = 120;
const IDLE_SECONDS = 3; // a working model reports every second

export const status = signal(/** @type {Status | null} */ (null));
/** Tokens a second over all conversations, by this browser's clock. */
export const speeds = signal(/** @type {{ time: number, speed: number }[]} */ ([]));

const modelText = computed(() => JSON.stringify(status.value?.model ?? null));
/** The current one. Unlike `status`, this does not change every second. */
export const model = computed(() => /** @type {ModelStatus | null} */ (JSON.parse(modelText.value)));
const othersText = computed(() => JSON.stringify(status.value?.other_models ?? []));
export const otherModels = computed(() => /** @type {ModelStatus[]} */ (JSON.parse(othersText.value)));
/** @param {ModelStatus | null} of Once it is ready, it is named as in the list, whichever path or id it was loaded by. */
export const nameOf = (of) => shortName((of?.state === "ready" && of.info?.name) || of?.name || "No model");
export const promptFormats = computed(
  () => model.value?.prompt_formats.map((name) => [name, name === "model" ? "The model’s own" : name]) ?? [],
);

/** An idle server sends nothing, while free memory and the like still change. */
export async function refreshStatus() {
  const next = await models.status().catch(() => null);
  if (next && next.time > (status.value?.time ?? 0)) status.value = next;
}

/** @type {Status | null} */
let sampled = null;

/** @param {Status} next */
export function takeStatus(next) {
  status.value = next;
  const seconds = next.time - (sampled?.time ?? 0);
  if (seconds < 0.5 && next.engine?.running) return;
  const tokens = Math.max(0, (next.engine?.generated_tokens ?? 0) - (sampled?.engine?.generated_tokens ?? Infinity));
  const time = Date.now() / 1000;
  const span = seconds > IDLE_SECONDS && !sampled?.engine?.running ? 1 : Math.max(seconds, 0.5);
  const points = [{ time, speed: tokens / span }];
  if (!sampled?.engine?.running) points.unshift({ time: time - Math.min(span, seconds), speed: 0 });
  if (!next.engine?.running) points.push({ time, speed: 0 });
  speeds.value = [...speeds.value.filter((point) => point.time > time - SPEED_SECONDS), ...points];
  sampled = next;
}
