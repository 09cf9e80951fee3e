// The link to the server: it follows the address, and hands each event to its store.

import { computed, effect, signal, untracked } from "@preact/signals";
import { connect } from "../services/socket.js";
import { loadChoices } from "./chosen-model.js";
import { loadOffers, offers } from "./house.js";
import { imports } from "./imports.js";
import { loadListings, takeListings } from "./listings.js";
import { attempt, explain } from "./notices.js";
import { changes, loadAccount, notePeopleChanged } from "./people.js";
import { loadPresets } from "./presets.js";
import { refreshProfile } from "./profile.js";
import { loadProjects } from "./projects.js";
import { loadQuickReplies } from "./quick-replies.js";
import { takePresence, typing } from "./room.js";
import { navigate, route, routedId } from "./route.js";
import { checkSession, session } from "./session.js";
import { loadSamplingFields } from "./settings.js";
import { model, takeStatus } from "./status.js";
import { Thread } from "./thread.js";
import { loadToolServers } from "./tools.js";

/** @import { Signal } from "@preact/signals" */
/** @import { Update } from "../services/shapes.js" */

/** After each piece of a reply, so that the next is drawn in a later frame. */
const REST_MS = 25;

/** Null until the first try to connect has ended. */
export const online = signal(/** @type {boolean | null} */ (null));
/** The conversation at the address, or a new chat where it names none. It is opened once it is known who is here. */
export const thread = /** @type {Signal<Thread>} */ (signal());

export function reopen() {
  thread.value = new Thread(routedId.value);
}

export function startLive() {
  reopen();
  const socket = connect(
    {
      update: takeUpdate,
      listings: takeListings,
      status: takeStatus,
      presence: takePresence,
      people: notePeopleChanged,
    },
    (linked) => {
      online.value = linked;
      if (linked) attempt(() => Promise.all([loadListings(), loadSamplingFields(), loadPresets(), loadQuickReplies()]));
      if (linked) notePeopleChanged();
      checkSession();
    },
  );
  typing.subscribe(socket.tellTyping);
  changes.subscribe((count) => count && loadToolServers());
  changes.subscribe((count) => count && Promise.allSettled([loadProjects(), refreshProfile()])); // the next link tries again
  changes.subscribe((count) => count && session.peek().shared && Promise.all([loadAccount(), loadOffers()]));
  offers.subscribe(() => online.peek() && attempt(loadPresets));
  const currentModel = computed(() => model.value && `${model.value.name} ${model.value.state}`);
  effect(() => void (changes.value && currentModel.value && untracked(loadChoices)));

  /** @param {Update} update */
  async function takeUpdate(update) {
    const open = thread.value;
    if (update.id !== open.id) return;
    await open.tree.apply(update).catch((error) => {
      if (online.value) open.failure.value = explain(error); // otherwise the next link brings it again
    });
    if (update.growth.length) await new Promise((resolve) => setTimeout(resolve, REST_MS));
  }

  route.subscribe(({ message }) => {
    const open = thread.peek();
    if (routedId.peek() !== (open.stored.peek() ? open.id : null)) reopen();
    if (!message || !routedId.peek()) return;
    thread.peek().reveal(message);
    history.replaceState(null, "", location.pathname); // or a reload would go back to that branch
  });

  // Another device or an import may have changed the draft, and for a notepad the draft is the whole document.
  const syncDraft = () => thread.value.draft.sync().catch(() => {});
  addEventListener("focus", syncDraft);
  imports.subscribe((all) => all.some(({ report }) => report?.imported.length) && syncDraft());

  imports.subscribe(
    (all) => all.some(({ report }) => report) && attempt(() => Promise.all([loadPresets(), loadQuickReplies()])),
  );

  // A change to its scene stores a new chat, unless the link is down.
  online.subscribe((linked) => linked && Promise.allSettled([thread.peek().scene.flush()]));

  effect(() => {
    const open = thread.value;
    if (!open.stored.value || !online.value) return;
    untracked(() => {
      if (route.value.path === "/") navigate(`/c/${open.id}`, { replace: true }); // a new chat has just been stored
      open.failure.value = "";
      socket.watch(open.id, open.tree.seq).catch((error) => {
        open.failure.value = explain(error);
      });
      open.draft.sync().catch((error) => {
        open.draft.problem.value = explain(error);
      });
      Promise.allSettled([open.settings.flush(), open.scene.flush()]); // what was changed while the link was down
    });
    return () => socket.unwatch(open.id);
  });
}
