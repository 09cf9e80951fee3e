// Asking for a reply again in another way, and choosing among a message's alternatives.

import { html } from "htm/preact";
import { Compass } from "lucide";
import { useEffect, useState } from "preact/hooks";
import { splitReasoning } from "../../rendering/reasoning.js";
import { attempt } from "../../stores/notices.js";
import { isManaged } from "../../stores/session.js";
import { Markdown } from "../prose/markdown.js";
import { TypedText } from "../prose/typed-text.js";
import { usePictures } from "../story/stage.js";
import { Dialog } from "../ui/dialog.js";
import { Pending } from "../ui/fetched.js";
import { withValue } from "../ui/fields.js";
import { Icon } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";
import { useSubmit } from "../ui/submit.js";

/** @import { Message } from "../../services/shapes.js" */
/** @import { Thread } from "../../stores/thread.js" */
/** @import { Props } from "./message.js" */

const SUGGESTIONS = { chat: ["Shorter", "More detail", "Simpler"], scene: ["Shorter", "More dialogue", "A twist"] };
const COUNTS = [1, 2, 3, 4];

/** @param {Props & { onClose: () => void }} props */
export function Steer({ thread, message, onClose }) {
  const [direction, setDirection] = useState(isManaged.value ? "" : message.direction);
  const [versions, setVersions] = useState(1);
  const write = () => thread.reply({ replaces: message.id, direction, versions });
  const onSubmit = useSubmit(async () => (await write()) && onClose());
  const suggestions = SUGGESTIONS[thread.scene.cast.value.length ? "scene" : "chat"];
  const field = html`
    <input class="input" aria-label="Direction" placeholder="What should be different?" dir="auto" autofocus
      autocomplete="off" maxlength="1000" value=${direction} onInput=${withValue(setDirection)} />
    <div class="chips">
      ${suggestions.map((text) => html`<button type="button" class="chip words" onClick=${() => setDirection(text)}>${text}</button>`)}
    </div>`;
  return html`<${Dialog} title="Steer this reply" onClose=${onClose}>
    <form class="stack" onSubmit=${onSubmit}>
      ${!isManaged.value && field}
      <div class="buttons">
        <div class="chips grows" role="group" aria-label="Versions">
          <span class="hint">Versions</span>
          ${COUNTS.map(
            (count) => html`<button type="button" class="chip words" aria-pressed=${count === versions}
              onClick=${() => setVersions(count)}>${count}</button>`,
          )}
        </div>
        <button class="button primary">Write</button>
      </div>
    </form>
  <//>`;
}

/** @param {{ message: Message }} props */
export function DirectionMark({ message: { direction } }) {
  return direction && html`<p class="aside"><${Icon} of=${Compass} /><bdi>${direction}</bdi></p>`;
}

/** @param {{ thread: Thread }} props Side by side, and growing if they are still being written. */
export function Versions({ thread }) {
  const ids = thread.compared.value;
  useEffect(() => void attempt(() => thread.tree.load(ids)), [ids]);
  if (!ids.length) return null;
  const close = () => thread.compare([]);
  return html`<${Dialog} title="Choose a version" wide onClose=${close}>
    <ul class="versions">
      ${ids.map((id, index) => html`<${Version} key=${id} thread=${thread} id=${id} number=${index + 1} onChosen=${close} />`)}
    </ul>
  <//>`;
}

/** @param {{ thread: Thread, id: string, number: number, onChosen: () => void }} props */
function Version({ thread, id, number, onChosen }) {
  const message = thread.tree.find(id);
  const pictures = usePictures(thread, message?.speaker);
  if (!message) return html`<li class="card"><${Pending} /></li>`;
  if (message.deleted) return null;
  const { role, name, content, status, error } = message;
  const growing = status === "writing";
  const choose = () => {
    onChosen();
    thread.show(id);
  };
  return html`<li class="card" aria-busy=${growing}>
    ${name && html`<strong><bdi>${name}</bdi></strong>`}
    <div class="content" tabindex="0">
      ${growing && !content && html`<p class="aside">Writing…</p>`}
      <${role === "user" ? TypedText : Markdown} text=${splitReasoning(thread.display.text(message, "content")).answer} growing=${growing}
        pictures=${pictures} />
    </div>
    <${Problem}>${error}<//>
    <${DirectionMark} message=${message} />
    <button class="button" aria-label="Choose version ${number}" onClick=${choose}>Choose</button>
  </li>`;
}
