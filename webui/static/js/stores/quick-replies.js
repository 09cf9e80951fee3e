import { signal } from "@preact/signals";
import * as api from "../services/api.js";
import { attempt } from "./notices.js";

/** @import { QuickReply } from "../services/shapes.js" */

export const quickReplies = signal(/** @type {QuickReply[]} */ ([]));

export async function loadQuickReplies() {
  quickReplies.value = await api.quickReplies.list();
}

/** @param {(all: QuickReply[]) => QuickReply[]} change It is given the server's list, which another device may have changed. */
export function changeQuickReplies(change) {
  return attempt(async () => {
    quickReplies.value = await api.quickReplies.save(change(await api.quickReplies.list()));
    return true;
  });
}
