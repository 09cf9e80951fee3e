import { html } from "htm/preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { mayChange } from "../../stores/room.js";
import { chord } from "../../stores/shortcuts.js";
import { focusWriting, touch } from "../../stores/view.js";
import { withValue } from "../ui/fields.js";

/** @import { Props } from "./message.js" */

/**
 * Whatever is saved here becomes a new alternative. The old message stays a step away.
 * @param {Props} props
 */
export function Editor({ thread, message }) {
  const { edit } = thread;
  const { opening, text = "" } = edit.current.value ?? {};
  const [busy, setBusy] = useState(false);
  const box = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  useLayoutEffect(() => {
    box.current?.focus();
    box.current?.setSelectionRange(text.length, text.length);
  }, []);

  const save = { label: "Save", run: () => thread.correct(message, text) };
  const goOn = () => thread.reply({ replaces: message.id, prefix: text });
  /** The last is the one that Mod+Enter takes. */
  let choices = [save];
  if (message.role === "user" && !message.hidden)
    choices = [save, { label: "Save and resend", run: () => thread.askAgain(message, text) }];
  if (message.role === "assistant") choices = [{ label: "Save and continue", run: goOn }, save];
  if (opening) choices = [{ label: "Let the model go on", run: goOn }];

  const close = () => {
    edit.discard();
    if (!touch.value) focusWriting();
  };
  const blocked = busy || !mayChange(thread, message) || (!text.trim() && !message.attachments.length);
  const take = async (/** @type {typeof save} */ choice) => {
    setBusy(true);
    if (!(await edit.save(choice.run))) setBusy(false);
    else if (!touch.value && !edit.message.value) focusWriting();
  };
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    if (chord(event) === "Escape") close();
    else if (chord(event) === "Mod+Enter" && !blocked) take(choices[choices.length - 1]);
    else return;
    event.preventDefault();
  };
  const onInput = withValue((text) => edit.type(text));

  return html`<div class="editor" onKeyDown=${onKeyDown}>
    <textarea autocomplete="off" ref=${box} dir="auto" rows="6" value=${text} readonly=${busy} onInput=${onInput}
      aria-label=${opening ? "The reply’s first words" : "Edited message"} placeholder=${opening ? "The reply begins…" : ""} />
    <div class="buttons">
      <button class="button plain" onClick=${close}>Cancel</button>
      ${choices.map(
        (choice) => html`<button class=${choice === choices.at(-1) ? "button primary" : "button"} disabled=${blocked}
          onClick=${() => take(choice)}>${choice.label}</button>`,
      )}
    </div>
  </div>`;
}
