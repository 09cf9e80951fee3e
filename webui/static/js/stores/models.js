// Choosing a model. What comes of each request arrives as a status.

import { computed, signal } from "@preact/signals";
import { hub, models } from "../services/api.js";
import { storedSignal } from "../services/local.js";
import { attempt } from "./notices.js";
import { refreshStatus, status } from "./status.js";

/** @import { ModelOptions, ModelProfile, ModelUse } from "../services/shapes.js" */

/** How many; what lists models is fetched again when it changes. */
export const endedDownloads = computed(() => status.value?.downloads.filter(({ state }) => state !== "running").length);

export const modelUse = signal(/** @type {ModelUse} */ ("chat"));
export const isOfferDeclined = storedSignal("model-offer-declined", false);

export const { recommendations, search: searchHub, preview: previewRepository } = hub;
export const listModels = models.list;
/** @type {(model: string, options?: ModelOptions) => Promise<unknown>} */
export const loadModel = (model, options) => attempt(() => models.load(model, options));
/** Also dismisses the error of a switch that has failed. */
export const cancelSwitch = () => attempt(models.cancelSwitch);
/** @param {string} [model] With none, there is then no current model. */
export const unloadModel = (model) => attempt(() => models.unload(model));
export const { profile: modelProfile, requests: listRequests } = models;
/** @param {Partial<ModelProfile>} change With the `model`, and only what has changed of it. */
export const saveProfile = (change) => attempt(() => models.changeProfile(change));
/** @param {string} id */
export const cancelRequest = (id) => attempt(() => models.cancelRequest(id).then(refreshStatus));
/** @param {string} model */
export const downloadModel = (model) => attempt(() => models.download(model));
/** @param {string} model */
export const cancelDownload = (model) => attempt(() => models.cancelDownload(model));
