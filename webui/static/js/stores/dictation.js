// Records from the microphone, and puts the words in the draft.

import { signal } from "@preact/signals";
import { request } from "../services/http.js";
import { explain } from "./notices.js";
import { stopReading } from "./reading-aloud.js";
import { choices } from "./voices.js";

/** @import { Draft } from "./draft.js" */

const LONGEST_SECONDS = 600;
const MICROPHONE = new Map([
  ["NotAllowedError", "The microphone is blocked. Allow it for this site in the browser’s settings, and try again."],
  ["NotFoundError", "This device has no microphone. Connect one, and try again."],
  ["NotReadableError", "The microphone cannot be opened. Close other programs that use it, and try again."],
]);
const PLAIN_HTTP =
  "Browsers allow the microphone only over HTTPS or at localhost. " +
  "Ask the owner to serve HTTPS, with --tls-cert and --tls-key.";

/** @type {(file: Blob) => Promise<{ text: string }>} */
const transcribe = (file) =>
  request("POST", "/dictation", { file, query: { language: choices.peek().language ?? undefined } });

export class Dictation {
  phase = signal(/** @type {"idle" | "opening" | "recording" | "transcribing"} */ ("idle"));
  seconds = signal(0);
  /** The share of the speech model that has been fetched, while that goes on. */
  fetched = signal(/** @type {number | null} */ (null));
  problem = signal("");
  /** A recording that could not be transcribed, kept for another try. */
  kept = signal(/** @type {Blob | null} */ (null));
  /** @type {MediaRecorder | null} */
  #recorder = null;
  #draft;

  /** @param {Draft} draft */
  constructor(draft) {
    this.#draft = draft;
  }

  async start() {
    this.discard();
    if (!isSecureContext) return this.#fail(PLAIN_HTTP);
    stopReading();
    this.phase.value = "opening";
    try {
      const stream = await navigator.mediaDevices.getUserMedia({ audio: true });
      if (this.phase.value === "opening") this.#record(stream);
      else release(stream);
    } catch (error) {
      this.#fail(MICROPHONE.get(/** @type {Error} */ (error).name) ?? explain(error));
    }
  }

  finish() {
    if (this.#recorder) this.#recorder.stop();
    else if (this.phase.value === "opening") this.phase.value = "idle";
  }

  discard() {
    if (this.#recorder) this.#recorder.ondataavailable = null;
    this.finish();
    [this.phase.value, this.problem.value, this.kept.value] = ["idle", "", null];
  }

  /** @param {Blob} recording */
  async send(recording) {
    [this.phase.value, this.problem.value, this.kept.value] = ["transcribing", "", null];
    this.fetched.value = null;
    const watch = setInterval(async () => {
      const { download } = await request("GET", "/dictation").catch(() => ({}));
      this.fetched.value = download?.total ? download.done / download.total : null;
    }, 1000);
    try {
      const { text } = await transcribe(recording);
      if (!text) return this.#fail("No words were heard. Check the microphone, and try again.");
      this.#draft.append(text);
      this.phase.value = "idle";
    } catch (error) {
      this.kept.value = recording;
      this.#fail(explain(error));
    } finally {
      clearInterval(watch);
    }
  }

  /** @param {MediaStream} stream */
  #record(stream) {
    const recorder = new MediaRecorder(stream, { audioBitsPerSecond: 64_000 });
    const clock = setInterval(() => ++this.seconds.value >= LONGEST_SECONDS && this.finish(), 1000);
    recorder.ondataavailable = ({ data }) => this.send(data);
    recorder.onstop = () => {
      clearInterval(clock);
      release(stream);
      this.#recorder = null;
    };
    recorder.start();
    [this.#recorder, this.seconds.value, this.phase.value] = [recorder, 0, "recording"];
    transcribe(new Blob()).catch(() => {}); // the model loads while the person speaks
  }

  /** @param {string} problem */
  #fail(problem) {
    [this.phase.value, this.problem.value] = ["idle", problem];
  }
}

/** @param {MediaStream} stream */
function release(stream) {
  for (const track of stream.getTracks()) track.stop();
}
