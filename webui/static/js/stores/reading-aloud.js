// Reads replies aloud, a sentence at a time, while they are still being written.

import { effect, signal } from "@preact/signals";
import { splitReasoning } from "../rendering/reasoning.js";
import { sentencesOf } from "../rendering/sentences.js";
import { notify } from "./notices.js";
import { ASSISTANT, choices, voiceOf } from "./voices.js";

/** @import { Message } from "../services/shapes.js" */
/** @import { Thread } from "./thread.js" */

export const NO_VOICE = "This device has no offline voice. Install one in its speech settings, and reload the page.";

export const isReading = signal(false);

/** @type {{ thread: Thread, id: string, said: number }[]} */
let queue = [];
/** @type {SpeechSynthesisUtterance | null} Chromium never ends one that nothing refers to. */
let utterance = null;

/** @param {Message} message */
const sentences = ({ content, status }) => sentencesOf(splitReasoning(content).answer, status === "writing");

/** @type {(thread: Thread, id: string) => Message | undefined} */
const onPath = (thread, id) => thread.tree.path.peek().findLast((each) => each.peek().id === id)?.value;

export function stopReading() {
  const wasSpeaking = utterance;
  [queue, utterance, isReading.value] = [[], null, false];
  if (wasSpeaking) speechSynthesis.cancel();
}

/** @type {(thread: Thread, message: Message) => void} */
export function readAloud(thread, { id }) {
  stopReading();
  queue.push({ thread, id, said: 0 });
  goOn();
}

/** @type {(text: string, voice: SpeechSynthesisVoice | undefined) => void} */
export function say(text, voice) {
  if (!voice) {
    stopReading();
    return notify({ text: NO_VOICE, error: true });
  }
  const own = Object.assign(new SpeechSynthesisUtterance(text), { voice, lang: voice.lang, rate: choices.peek().rate });
  own.onend = () => {
    if (utterance !== own) return;
    utterance = null;
    goOn();
  };
  own.onerror = () => utterance === own && stopReading();
  utterance = own;
  speechSynthesis.speak(own);
}

function goOn() {
  while (queue.length && !utterance) {
    const [next] = queue;
    const message = onPath(next.thread, next.id);
    const sentence = message && sentences(message)[next.said];
    if (sentence) {
      next.said++;
      say(sentence, voiceOf(message.speaker ?? ASSISTANT, next.thread.scene.cast.peek()));
    } else if (message?.status === "writing") break;
    else queue.shift();
  }
  isReading.value = queue.length > 0;
}

/**
 * Reads each new reply, if that is turned on. Returns what ends it.
 * @param {Thread} thread
 */
export function followAloud(thread) {
  let since = thread.stored.peek() ? undefined : 0; // by the server's clock
  let writing = /** @type {string | null} */ (null);
  const stop = effect(() => {
    const [path, last] = [thread.tree.path.value, thread.tree.last.value];
    since ??= thread.tree.conversation.value?.updated;
    if (since === undefined) return;
    const known = since;
    const fresh = path.slice(path.findLastIndex((each) => each.peek().created <= known) + 1).map((each) => each.peek());
    const due = fresh.filter(({ role }) => role === "assistant").map(({ id }) => ({ thread, id, said: 0 }));
    if (last?.status === "writing" && last.id !== writing && !fresh.length) {
      due.push({ thread, id: last.id, said: sentences(last).length }); // it is continued, or was begun earlier
    }
    since = Math.max(known, last?.created ?? 0);
    writing = last?.status === "writing" ? last.id : null;
    const queued = queue.map(({ id }) => onPath(thread, id)); // so it follows one that grows above the last message
    if (queued.length && !queued[0]) stopReading();
    if (choices.peek().readsAloud) queue.push(...due);
    goOn();
  });
  return () => {
    stop();
    stopReading();
  };
}
