// Choosing a model. What comes of each request arrives as a status.

import { computed, signal } from "@preact/signals";
import { hub, models } from "../services/api.js";
import { storedSignal } from "../services/local.js";
import { attempt, attempting } from "./notices.js";
import { refreshStatus, status } from "./status.js";

/** @import { ModelUse } from "../services/shapes.js" */

/** How many; what lists models is fetched again when it changes. */
export const endedDownloads = computed(() => status.value?.downloads.filter(({ state }) => state !== "running").length);

export const modelUse = signal(/** @type {ModelUse} */ ("chat"));
export const isOfferDeclined = storedSignal("model-offer-declined", false);

export const { recommendations, search: searchHub, preview: previewRepository } = hub;
export const listModels = models.list;
export const loadModel = attempting(models.load);
/** Also dismisses the error of a switch that has failed. */
export const cancelSwitch = attempting(models.cancelSwitch);
/** With no model named, there is then no current one. */
export const unloadModel = attempting(models.unload);
export const { profile: modelProfile, requests: listRequests } = models;
export const saveProfile = attempting(models.changeProfile);
/** @param {string} id */
export const cancelRequest = (id) => attempt(() => models.cancelRequest(id).then(refreshStatus));
export const downloadModel = attempting(models.download);
export const cancelDownload = attempting(models.cancelDownload);
