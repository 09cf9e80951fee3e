// What the model is given in place of the messages that no longer fit.

import { html } from "htm/preact";
import { plural } from "../../rendering/format.js";
import { NEW_FACT } from "../../stores/memory.js";
import { closeSheet } from "../../stores/view.js";
import { Dialog } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Choice, Switch, withValue } from "../ui/fields.js";
import { useSubmit } from "../ui/submit.js";
import { EntryRow } from "./entry.js";

/** @import { Entry } from "../../stores/memory.js" */
/** @import { Thread } from "../../stores/thread.js" */

/** @param {{ thread: Thread }} props */
export function MemoryPanel({ thread }) {
  const { memory, tree, settings } = thread;
  const speaker = memory.speaker.value;
  const { value: shown, error } = useFetched(() => memory.fetch(), [speaker, tree.conversation.value]);
  const isOn = settings.current.value.summarize;
  const cast = thread.scene.cast.value;
  const owns = tree.access.value === "own";
  /** @type {(label: string, entries: Entry[], isChapter: boolean) => unknown} */
  const list = (label, entries, isChapter) =>
    entries.length > 0 &&
    html`<ul class="rows" aria-label=${label}>
      ${entries.map((entry) => html`<${EntryRow} key=${entry.id} thread=${thread} entry=${entry} isChapter=${isChapter} />`)}
    </ul>`;

  return html`<${Dialog} title="Memory" wide onClose=${closeSheet}>
    ${owns ? html`<${MemorySwitch} settings=${settings} />` : !isOn && html`<p class="hint">Its owner has turned memory off.</p>`}
    ${
      cast.length > 1 &&
      html`<${Choice} label="Whose memory" hint="Each character remembers only what they witnessed." value=${speaker}
        choices=${cast.map(({ id, name }) => [id, name])} onChange=${(/** @type {string} */ id) => memory.choose(id)} />`
    }
    ${
      shown
        ? html`<section class="remembered">
              <h3>Pinned facts</h3>
              ${list("Pinned facts", shown.facts, false)}
              ${memory.isMine.value ? html`<${NewFact} thread=${thread} />` : !shown.facts.length && html`<p class="hint">None.</p>`}
            </section>
            <section class="remembered">
              <h3>Chapters</h3>
              ${list("Chapters", memory.chaptersOf(shown), true)}
              ${
                shown.unsummarised > 0
                  ? html`<p class="hint" role="status">
                      ${plural(shown.unsummarised, "earlier message")} ${shown.unsummarised === 1 ? "is" : "are"} in no chapter${isOn && " yet"}.
                    </p>`
                  : !shown.chapters.length && html`<p class="hint">None yet. The model still sees every message.</p>`
              }
            </section>`
        : html`<${Pending} error=${error} />`
    }
    ${
      owns &&
      !thread.isTemporary &&
      tree.last.value &&
      html`<div class="buttons">
        <p class="hint">Start afresh, with all this as its memory.</p>
        <button class="button" onClick=${memory.goOnInNewScene}>Go on in a new scene</button>
      </div>`
    }
  <//>`;
}

/** @param {{ settings: Thread["settings"] }} props */
export function MemorySwitch({ settings }) {
  return html`<${Switch} label="Remember what no longer fits" value=${settings.current.value.summarize}
    onChange=${(/** @type {boolean} */ summarize) => settings.change({ summarize })}
    hint="Old messages are summarised in chapters, and recalled when they bear on the present turn." />`;
}

/** @param {{ thread: Thread }} props */
function NewFact({ thread: { memory, scene } }) {
  const text = memory.typed.value?.[NEW_FACT] ?? "";
  const onSubmit = useSubmit(async () => {
    if (await memory.pin({ text })) memory.type(NEW_FACT, null);
  });
  return html`<form class="new-fact" onSubmit=${onSubmit}>
      <input class="input grows" dir="auto" aria-label="New fact" placeholder="Something it must never forget" maxlength="2000"
        value=${text} onInput=${withValue((typed) => memory.type(NEW_FACT, typed || null))} />
      <button class="button" disabled=${!text.trim()}>Pin</button>
    </form>
    ${scene.cast.value.length > 1 && html`<p class="hint">Everyone knows a fact that is typed here. To keep one secret, pin the whisper itself.</p>`}`;
}
