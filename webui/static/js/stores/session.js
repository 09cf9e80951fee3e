// Who is signed in here. Whenever that changes the page starts anew, so nothing of one person's is left for the next.

import { computed, signal } from "@preact/signals";
import { recall, remember } from "../services/local.js";
import { sessions } from "../services/people.js";
import { forgetUnsaved } from "../services/unsaved.js";
import { attempt } from "./notices.js";

/** @import { Session } from "../services/shapes.js" */

export const OWNER = "owner";

/** Until the server says otherwise, it is not shared. */
export const session = signal(
  /** @type {Session} */ ({
    shared: false,
    claimed: false,
    person: { id: OWNER, name: "", role: "administrator" },
    device: null,
  }),
);
export const me = computed(() => session.value.person?.id ?? null);
export const ownsServer = computed(() => me.value === OWNER);
export const isAdministrator = computed(() => session.value.person?.role === "administrator");
export const isManaged = computed(() => session.value.person?.role === "managed");

export async function loadSession() {
  const answer = await sessions.get().catch(() => null);
  if (!answer) return;
  session.value = answer;
  if (me.value && me.value !== recall("person", OWNER)) {
    forgetUnsaved();
    remember("person", me.value);
  }
}

/** Being signed out looks like a link that drops, and the page may have started with no answer at all. */
export async function checkSession() {
  const now = await sessions.get().catch(() => session.value);
  if (now.person?.id !== me.value || now.shared !== session.value.shared) location.reload();
}

/** @param {Record<string, string>} fields */
export async function signIn(fields) {
  await sessions.signIn(fields);
  location.reload();
}

/** @param {Record<string, string>} fields */
export async function join(fields) {
  await sessions.join(fields);
  location.replace("/");
}

/** @param {Record<string, string>} fields */
export async function resetPassword(fields) {
  await sessions.resetPassword(fields);
  location.replace("/");
}

export function signOut() {
  return attempt(async () => {
    await sessions.signOut();
    forgetUnsaved();
    location.replace("/");
  });
}

export const { checkLink, changePassword } = sessions;
