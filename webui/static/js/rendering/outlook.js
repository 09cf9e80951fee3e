// In words, how a model that is not here yet would run.

import { bytes, count } from "./format.js";

/** @import { Computer, Plan } from "../services/shapes.js" */

export const PLACES = { gpu: "On the GPU", split: "Partly in RAM", cpu: "On the CPU" };

/** @param {Plan} plan */
export function placeOf({ placements }) {
  const onCpu = placements.find(({ device }) => device === "cpu");
  if (!onCpu) return PLACES.gpu;
  if (placements[0].device === "cpu") return PLACES.cpu;
  if (!onCpu.layers) return PLACES.split;
  return `${onCpu.layers} of ${onCpu.first_layer + onCpu.layers} layers on the CPU`;
}

/** @param {number | null} speed An estimate, so it gets two digits. */
export const expectedSpeed = (speed) =>
  speed !== null && (speed < 1 ? "under 1 token/s" : `about ${count(Number(speed.toPrecision(2)))} tokens/s`);

/** @param {Computer} computer */
export function basisOf({ memory_rates: rates, free_disk_bytes: free }) {
  const known = Object.entries(rates).flatMap(([device, rate]) =>
    rate ? `${bytes(rate)}/s ${device === "cpu" ? "measured on the CPU" : `rated for ${device}`}` : [],
  );
  return `Speeds are estimated from memory bandwidth: ${known.join(", ")}. ${bytes(free)} of disk is free.`;
}
