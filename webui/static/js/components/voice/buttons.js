// The composer's part in dictation and reading aloud.

import { html } from "htm/preact";
import { Check, Mic, VolumeX, X } from "lucide";
import { useEffect, useMemo } from "preact/hooks";
import { percent } from "../../rendering/format.js";
import { Dictation } from "../../stores/dictation.js";
import { isReading, stopReading } from "../../stores/reading-aloud.js";
import { IconButton } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";

/** @import { Draft } from "../../stores/draft.js" */

/** @param {Draft} draft Leaving the conversation ends the recording, whose words still reach its draft. */
export function useDictation(draft) {
  const dictation = useMemo(() => new Dictation(draft), [draft]);
  useEffect(() => () => dictation.finish(), [dictation]);
  return dictation;
}

/** @param {{ dictation: Dictation }} props */
export function VoiceButtons({ dictation }) {
  const phase = dictation.phase.value;
  const isRecording = phase === "recording";
  const press = () => (phase === "idle" ? dictation.start() : dictation.finish());
  return html`
    ${isReading.value && html`<${IconButton} icon=${VolumeX} label="Stop reading" onClick=${stopReading} />`}
    <${IconButton} icon=${isRecording ? Check : Mic} label=${isRecording ? "Finish dictating" : "Dictate"}
      class=${isRecording ? "in-use" : ""} aria-disabled=${phase === "transcribing"} onClick=${press} />
  `;
}

/** @param {{ dictation: Dictation }} props */
export function DictationLine({ dictation }) {
  const { phase, seconds, fetched, problem, kept } = dictation;
  const isRecording = phase.value === "recording";
  if (!isRecording && phase.value !== "transcribing" && !problem.value) return null;
  const clock = `${Math.floor(seconds.value / 60)}:${String(seconds.value % 60).padStart(2, "0")}`;
  const waiting = fetched.value === null ? "Transcribing…" : `Fetching the speech model ${percent(fetched.value)}`;
  const recording = kept.value;
  return html`<div class=${isRecording ? "dictation recording" : "dictation"}>
    ${problem.value ? html`<${Problem}>${problem.value}<//>` : html`<p role="status">${isRecording ? "Listening" : waiting}</p>`}
    ${isRecording && html`<span role="timer">${clock}</span>`}
    ${recording && html`<button class="button" onClick=${() => dictation.send(recording)}>Try again</button>`}
    ${
      phase.value !== "transcribing" &&
      html`<${IconButton} icon=${X} label=${isRecording || recording ? "Discard the recording" : "Dismiss"} onClick=${() => dictation.discard()} />`
    }
  </div>`;
}
