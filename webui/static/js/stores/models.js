// Choosing a model. What comes of each request arrives as a status.

import { models } from "../services/api.js";
import { attempt } from "./notices.js";

/** @import { ModelOptions } from "../services/shapes.js" */

export const listModels = models.list;
/** @type {(model: string, options?: ModelOptions) => Promise<unknown>} */
export const loadModel = (model, options) => attempt(() => models.load(model, options));
/** Also dismisses the error of a switch that has failed. */
export const cancelSwitch = () => attempt(models.cancelSwitch);
export const unloadModel = () => attempt(models.unload);
/** @param {string} model */
export const downloadModel = (model) => attempt(() => models.download(model));
/** @param {string} model */
export const cancelDownload = (model) => attempt(() => models.cancelDownload(model));
