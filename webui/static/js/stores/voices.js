// The device's voices, and which is whose. They differ between devices, so this browser keeps the choices.

import { computed, signal } from "@preact/signals";
import { recall, remember } from "../services/local.js";

/** @typedef {{ readsAloud: boolean, rate: number, language: string | null, voices: Record<string, string> }} Choices */

export const ASSISTANT = "";
// Apple's joke voices can be chosen, but nobody is given one.
const NOVELTY =
  /^(Albert|Bad News|Bahh|Bells|Boing|Bubbles|Cellos|Good News|Jester|Organ|Superstar|Trinoids|Whisper|Wobble|Zarvox)\b/;

/** The others send the text to their maker's servers. */
const offline = () => globalThis.speechSynthesis?.getVoices().filter((voice) => voice.localService) ?? [];

export const voices = signal(offline());
globalThis.speechSynthesis?.addEventListener("voiceschanged", () => {
  voices.value = offline();
});

export const choices = signal(
  /** @type {Choices} */ ({ readsAloud: false, rate: 1, language: null, voices: {}, ...recall("voice", {}) }),
);

/** @param {Partial<Choices>} change It goes on top of what is stored, which another tab may have changed. */
export function choose(change) {
  const stored = { ...choices.value, ...recall("voice", {}) };
  choices.value = { ...stored, ...change, voices: { ...stored.voices, ...change.voices } };
  remember("voice", choices.value);
}

const handedOut = computed(() => {
  const language = choices.value.language ?? navigator.language.split("-")[0];
  const fitting = voices.value.filter(({ lang, name }) => lang.split(/[-_]/)[0] === language && !NOVELTY.test(name));
  return (fitting.length ? fitting : voices.value).toSorted((a, b) => Number(b.default) - Number(a.default));
});

/**
 * Unless one has been chosen, each of the cast has another, as far as they go round.
 * @type {(speaker: string, cast: { id: string }[]) => SpeechSynthesisVoice | undefined}
 */
export function voiceOf(speaker, cast) {
  const place = cast.findIndex(({ id }) => id === speaker) + 1;
  const chosen = choices.value.voices[place ? speaker : ASSISTANT];
  return voices.value.find(({ voiceURI }) => voiceURI === chosen) ?? handedOut.value[place % handedOut.value.length];
}
