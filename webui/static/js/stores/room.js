// A shared conversation: who is in it, who is here, and what I may do.

import { signal } from "@preact/signals";
import { conversations } from "../services/api.js";
import { members } from "../services/people.js";
import { attempt, attempting } from "./notices.js";
import { me } from "./session.js";
import { asWitness } from "./witnesses.js";

/** @import { Conversation, Message, Presence } from "../services/shapes.js" */
/** @import { Thread } from "./thread.js" */

const TYPING_EVERY_MS = 2500; // the server forgets after twice as long

export const presence = signal(/** @type {Presence | null} */ (null));
/** What the server was last told of my typing. */
export const typing = signal({ conversation: "", typing: false, at: 0 });

/** @param {Presence} next */
export function takePresence(next) {
  presence.value = next;
}

/** @param {Thread} thread */
export function noteTyping({ id, tree, draft }) {
  const last = typing.peek();
  const now = { conversation: id, typing: draft.current.peek().content !== "", at: Date.now() };
  const isNews = now.typing ? !last.typing || now.at - last.at > TYPING_EVERY_MS : last.typing;
  if (isNews && tree.conversation.peek()?.shared) typing.value = now;
}

/** @type {(thread: Thread, message: Message) => boolean} */
export function mayChange(thread, { author, role }) {
  const access = thread.tree.access.value;
  return (
    access === "own" || (access === "play" && (author ? author === me.value : role === "assistant" || role === "tool"))
  );
}

/**
 * The name of the other person who wrote a message, or null if it is mine or the model's.
 * @type {(thread: Thread, message: Message) => string | null}
 */
export function otherAuthor(thread, { author, role }) {
  if (role !== "user" || (author ? author === me.value : thread.tree.access.value === "own")) return null;
  const everyone = thread.tree.conversation.peek()?.members ?? [];
  return (author ? everyone.find(({ id }) => id === author) : everyone[0])?.name ?? "Someone";
}

/**
 * The players who have not spoken since the model's last turn.
 * @type {(thread: Thread, conversation: Conversation) => Conversation["members"]}
 */
export function awaited({ tree }, conversation) {
  const path = tree.path.value
    .map((message) => message.peek())
    .filter(({ deleted, role, audience }) => !deleted && role !== "tool" && !audience.whisper);
  const round = path.slice(path.findLastIndex(({ role, author }) => role === "assistant" && !author) + 1);
  const silent = conversation.members.filter(({ id }) => !round.some(({ author }) => author === id));
  return conversation.answers === "round" && round.length && !tree.privateLeaf.value
    ? silent.filter(({ id, access }) => access !== "read" && !conversation.away.includes(asWitness(id)))
    : [];
}

export const setAccess = attempting(members.set);
export const leave = attempting(members.leave);

/** @type {(id: string, answers: Conversation["answers"]) => Promise<unknown>} */
export const chooseAnswers = (id, answers) => attempt(() => conversations.change(id, { answers }));
