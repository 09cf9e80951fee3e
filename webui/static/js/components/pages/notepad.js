import { html } from "htm/preact";
import { Play, Redo2, Square, Undo2 } from "lucide";
import { useEffect, useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { count, plural } from "../../rendering/format.js";
import { Notepad } from "../../stores/notepad.js";
import { chord } from "../../stores/shortcuts.js";
import { ModelState } from "../chat/model-state.js";
import { Pending } from "../ui/fetched.js";
import { withValue } from "../ui/fields.js";
import { Icon, IconButton } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";

/** @import { Thread } from "../../stores/thread.js" */

/** @param {{ thread: Thread }} props */
export function NotepadView({ thread }) {
  const { draft } = thread;
  const notepad = useMemo(() => new Notepad(thread), []);
  useEffect(() => notepad.follow(), []);
  const box = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  const tip = useRef(/** @type {HTMLElement | null} */ (null));
  const [before, written, after] = notepad.parts.value;
  const writing = notepad.writing.value;

  useLayoutEffect(() => {
    box.current?.focus({ preventScroll: true });
  }, [draft.loaded.value]);
  useLayoutEffect(() => {
    if (!written) return;
    const cursor = before.length + written.length;
    box.current?.setSelectionRange(cursor, cursor);
    tip.current?.scrollIntoView({ block: "nearest" });
  }, [written]);
  if (!draft.loaded.value) return html`<div class="empty"><${Pending} error=${draft.problem.value} /></div>`;

  const goOn = () => {
    box.current?.focus({ preventScroll: true });
    notepad.continueFrom(box.current?.selectionEnd ?? 0);
  };
  const keys = new Map([
    ["Mod+Enter", goOn],
    ["Mod+Z", () => notepad.undo()],
    ["Mod+Shift+Z", () => notepad.redo()],
    ["Mod+Y", () => notepad.redo()],
  ]);
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    if (keys.has(chord(event))) event.preventDefault();
    keys.get(chord(event))?.();
  };
  const onInput = withValue((text) => notepad.type(text));
  const tokens = writing ? null : draft.tokens.value; // it is counted again afterwards
  const context = thread.model.status.value?.info?.context ?? Infinity;

  // The copy behind the box gives it its height, and tints the model's words.
  return html`
    <div class="page">
      <div class="column paper">
        <div aria-hidden="true" dir="auto">${before}<mark>${written}</mark><span ref=${tip} class="tip" />${after}${"\n"}</div>
        <textarea id="writing" ref=${box} aria-label="Notepad" dir="auto" value=${notepad.text.value} readonly=${writing}
          placeholder="Write anything. The model carries on from the cursor." onInput=${onInput} onKeyDown=${onKeyDown} />
      </div>
    </div>
    <div class=${writing ? "composer-dock lit" : "composer-dock"}>
      <${ModelState} model=${thread.model.status.value} />
      <${Problem}>${draft.problem.value && `The notepad is not saved. ${draft.problem.value}`}<//>
      <div class="composer composer-tools">
        <${IconButton} icon=${Undo2} label="Undo" data-repeats disabled=${writing || !notepad.past.value.length} onClick=${() => notepad.undo()} />
        <${IconButton} icon=${Redo2} label="Redo" data-repeats disabled=${writing || !notepad.future.value.length} onClick=${() => notepad.redo()} />
        <span class="hint draft-size">
          ${tokens !== null && plural(tokens, "token")}${(tokens ?? 0) > context && `, more than the context of ${count(context)}`}
        </span>
        ${
          writing
            ? html`<button class="button" onClick=${() => thread.stop()}><${Icon} of=${Square} />Stop</button>`
            : html`<button class="button primary" onClick=${goOn}><${Icon} of=${Play} />Continue</button>`
        }
      </div>
    </div>
  `;
}
