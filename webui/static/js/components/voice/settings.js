import { html } from "htm/preact";
import { NO_VOICE, say, stopReading } from "../../stores/reading-aloud.js";
import { closeSheet } from "../../stores/view.js";
import { ASSISTANT, choices, choose, voiceOf, voices } from "../../stores/voices.js";
import { Dialog } from "../ui/dialog.js";
import { Choice, Switch } from "../ui/fields.js";

/** @import { Thread } from "../../stores/thread.js" */

const RATES = [0.75, 1, 1.25, 1.5, 2].map((rate) => [rate, `${rate}×`]);

/** @param {{ thread: Thread }} props */
export function VoiceSettings({ thread }) {
  const { readsAloud, rate, language } = choices.value;
  const cast = thread.scene.cast.value;
  const names = new Intl.DisplayNames(["en"], { type: "language" });
  const codes = new Set([language, ...navigator.languages].flatMap((tag) => tag?.split("-")[0] ?? []));
  const offered = voices.value.map(({ voiceURI, name, lang }) => [voiceURI, `${name} (${lang})`]);
  const speakers = [{ id: ASSISTANT, name: cast.length ? "Narrator" : "Assistant" }, ...cast];
  /** @type {(speaker: { id: string, name: string }, voice: string) => void} */
  const pick = ({ id, name }, voice) => {
    choose({ voices: { [id]: voice } });
    stopReading();
    say(name, voiceOf(id, cast));
  };
  return html`<${Dialog} title="Voice" onClose=${closeSheet}>
    <div class="stack voice-settings">
      <${Choice} label="Language" hint="What you dictate in. The choices are this browser’s languages." value=${language}
        choices=${[[null, "Detect it"], ...[...codes].map((code) => [code, names.of(code)])]}
        onChange=${(/** @type {string | null} */ language) => choose({ language })} />
      ${
        offered.length
          ? html`
          <${Switch} label="Read replies aloud" hint="As they are written, in this device’s offline voices." value=${readsAloud}
            onChange=${(/** @type {boolean} */ readsAloud) => choose({ readsAloud })} />
          <${Choice} label="Speed" value=${rate} choices=${RATES} onChange=${(/** @type {number} */ rate) => choose({ rate })} />
          ${speakers.map(
            (speaker) => html`<${Choice} key=${speaker.id} label=${speaker.name} choices=${offered}
              value=${voiceOf(speaker.id, cast)?.voiceURI} onChange=${(/** @type {string} */ voice) => pick(speaker, voice)} />`,
          )}`
          : html`<p class="hint">Replies cannot be read aloud. ${NO_VOICE}</p>`
      }
    </div>
  <//>`;
}
