import { signal } from "@preact/signals";
import * as api from "../services/api.js";
import { attempt } from "./notices.js";

/** @import { QuickReply } from "../services/shapes.js" */

export const quickReplies = signal(/** @type {QuickReply[]} */ ([]));

export async function loadQuickReplies() {
  quickReplies.value = await api.quickReplies.list();
}

/** @param {QuickReply[]} replies */
export function saveQuickReplies(replies) {
  return attempt(async () => {
    quickReplies.value = await api.quickReplies.save(replies);
    return true;
  });
}
