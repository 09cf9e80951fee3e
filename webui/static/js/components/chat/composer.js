import { html } from "htm/preact";
import { ArrowUp, Camera, Paperclip, Square } from "lucide";
import { useLayoutEffect } from "preact/hooks";
import { plural } from "../../rendering/format.js";
import { pickFiles } from "../../services/files.js";
import { online } from "../../stores/live.js";
import { otherAuthor } from "../../stores/room.js";
import { chord } from "../../stores/shortcuts.js";
import { focusWriting, touch } from "../../stores/view.js";
import { SpeakerMenu } from "../story/cast-bar.js";
import { ToolPicker } from "../tools/picker.js";
import { withValue } from "../ui/fields.js";
import { IconButton } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";
import { DictationLine, useDictation, VoiceButtons } from "../voice/buttons.js";
import { Attachments } from "./attachments.js";
import { ContextMeter } from "./context-meter.js";
import { Pictures } from "./pictures.js";
import { swipeByKey } from "./swiping.js";
import { Hearers, WhisperMenu } from "./witnesses.js";

/** @import { Attachment } from "../../services/shapes.js" */
/** @import { Thread } from "../../stores/thread.js" */

const MOST_ROWS = 10;
// Laying out more text than this in the box would make every key slow.
const LONG_PASTE = 20_000;

/** @param {{ thread: Thread }} props */
export function Composer({ thread }) {
  const { draft } = thread;
  const { content, attachments } = draft.current.value;
  const empty = draft.empty.value;
  const replying = thread.replying.value;
  const dictation = useDictation(draft);
  useLayoutEffect(() => {
    if (!touch.value) focusWriting();
  }, []);

  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    const pressed = chord(event);
    const last = content ? null : thread.tree.last.value;
    // On a touch screen Enter is the only way to start a new line.
    if (pressed === "Mod+Enter" || (pressed === "Enter" && !touch.value)) thread.send();
    else if (last && pressed === "ArrowUp") {
      const mine = thread.tree.path.value.findLast(
        ({ value }) => value.role === "user" && !value.deleted && !otherAuthor(thread, value),
      );
      if (mine) thread.edit.begin(mine.value);
    } else if (!(last && swipeByKey(thread, last, event))) return;
    event.preventDefault();
  };

  const onPaste = (/** @type {ClipboardEvent} */ event) => {
    const text = event.clipboardData?.getData("text/plain") ?? "";
    const pasted = text ? [] : [...(event.clipboardData?.files ?? [])];
    if (text.length > LONG_PASTE && online.value) pasted.push(new File([text], "Pasted text"));
    if (!pasted.length) return;
    event.preventDefault();
    draft.attach(pasted);
  };

  const onInput = withValue((content) => draft.edit({ content }));
  const detach = (/** @type {Attachment} */ item) => draft.detach(item);
  const unseen = thread.unseen.value;
  const size = !empty && !!draft.tokens.value && plural(draft.tokens.value, "token");

  return html`
    ${online.value && html`<${Problem}>${draft.problem.value && `The draft is not saved. ${draft.problem.value}`}<//>`}
    <${Problem}>${unseen && `${thread.model.name.value} cannot see pictures. Remove them to send this, or load a model that can.`}<//>
    <div class="composer">
      <${DictationLine} dictation=${dictation} />
      <${Hearers} thread=${thread} />
      <${Pictures} list=${attachments} onRemove=${detach} />
      <${Attachments} list=${attachments} onRemove=${detach} />
      <textarea autocomplete="off" id="writing" aria-label="Message" placeholder="Write a message…" dir="auto" value=${content}
        rows=${content.split("\n", MOST_ROWS).length} onInput=${onInput} onKeyDown=${onKeyDown} onPaste=${onPaste} />
      <div class="composer-tools">
        <${IconButton} icon=${Paperclip} label="Attach files" onClick=${async () => draft.attach(await pickFiles())} />
        ${
          touch.value &&
          !thread.model.isTextOnly.value &&
          html`<${IconButton} icon=${Camera} label="Take a photo" onClick=${async () => draft.attach(await pickFiles({ camera: true }))} />`
        }
        <${ToolPicker} thread=${thread} />
        <${thread.scene.cast.value.length ? SpeakerMenu : WhisperMenu} thread=${thread} />
        <span class="hint draft-size">${draft.arriving.value.length ? "Reading the file…" : size}</span>
        <${ContextMeter} thread=${thread} />
        <${VoiceButtons} dictation=${dictation} />
        ${replying && html`<${IconButton} icon=${Square} label="Stop" class="round stop" onClick=${() => thread.stop()} />`}
        ${
          !(replying && empty) &&
          html`<${IconButton} icon=${ArrowUp} label="Send" class="round" disabled=${empty || unseen}
            onMouseDown=${keepFocus} onClick=${() => thread.send()} />`
        }
      </div>
    </div>
  `;
}

/** @param {MouseEvent} event Or a phone would put its keyboard away after each message. */
const keepFocus = (event) => event.preventDefault();
