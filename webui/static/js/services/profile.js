import { request } from "./http.js";

/** @import { Profile } from "./shapes.js" */

/** @type {() => Promise<Profile>} */
export const get = () => request("GET", "/profile");
/** @type {(json: Partial<Profile>) => Promise<Profile>} */
export const change = (json) => request("PATCH", "/profile", { json });
/** @type {(id: string, text: string) => Promise<void>} */
export const saveFact = (id, text) => request("PUT", `/profile/facts/${id}`, { json: { text } });
/** @type {(id: string) => Promise<void>} */
export const deleteFact = (id) => request("DELETE", `/profile/facts/${id}`);
