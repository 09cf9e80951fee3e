// Finding a model to download.

import { signal } from "@preact/signals";
import { hub } from "../services/api.js";
import { recall, remember } from "../services/local.js";

/** @import { ModelUse } from "../services/shapes.js" */

export const { recommendations, search: searchHub, preview: previewRepository } = hub;

const use = signal(/** @type {ModelUse} */ ("chat"));
export const modelUse = {
  current: use,
  /** @param {string} next */
  choose(next) {
    use.value = /** @type {ModelUse} */ (next);
  },
};

export const isOfferDeclined = signal(recall("model-offer-declined", false));

export function declineOffer() {
  isOfferDeclined.value = true;
  remember("model-offer-declined", true);
}
