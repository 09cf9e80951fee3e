import { html } from "htm/preact";
import { Check, Eye, EyeOff, MessageSquare, Pencil, RefreshCw, Trash2 } from "lucide";
import { useEffect, useRef } from "preact/hooks";
import { count } from "../../rendering/format.js";
import { closeSheet } from "../../stores/view.js";
import { Confirm } from "../ui/dialog.js";
import { withValue } from "../ui/fields.js";
import { Menu } from "../ui/menu.js";

/** @import { Entry } from "../../stores/memory.js" */
/** @import { Thread } from "../../stores/thread.js" */
/** @typedef {{ thread: Thread, entry: Entry, isChapter: boolean }} Props */

/** Why the model is not given it. */
const STANDINGS = {
  given: "",
  off: "Turned off",
  waiting: "Not given yet",
  crowded: "No room in the context",
  outdated: "Set aside, since its messages have changed",
  replaced: "Replaced while you were editing it",
};

/** @param {Props} props A chapter or a pinned fact. */
export function EntryRow({ thread, entry, isChapter }) {
  const { memory } = thread;
  const { id, text, standing, message, first, last } = entry;
  const title = isChapter && (first ? `Messages ${count(first)}–${count(last)}` : "Earlier summary");
  const isOff = standing === "off";
  const showMessage = () => {
    closeSheet();
    if (message) thread.reveal(message);
  };
  const deleting = html`<${Confirm} title="Delete this ${isChapter ? "chapter" : "fact"}?" action="Delete" onConfirm=${() => memory.remove(entry)}>
    It cannot be brought back.${isChapter && first > 0 && " The model will summarise its messages afresh."}
  <//>`;
  const changes = [
    { label: "Edit", icon: Pencil, run: () => memory.type(id, text) },
    isChapter &&
      standing === "outdated" && { label: "Use it again", icon: Check, run: () => memory.change(entry, { text }) },
    isChapter && first > 0 && { label: "Rewrite", icon: RefreshCw, run: () => memory.rewrite(entry) },
    standing !== "outdated" && {
      label: isOff ? "Turn on" : "Turn off",
      icon: isOff ? Eye : EyeOff,
      run: () => memory.change(entry, { off: !isOff }),
    },
    entry.edited && { label: "Delete", icon: Trash2, danger: true, opens: deleting },
  ];
  const items = [
    !!message && { label: "Show in the conversation", icon: MessageSquare, run: showMessage },
    ...(memory.isMine.value ? changes : []),
  ];
  const notes = [
    isChapter && entry.edited && "Edited",
    memory.rewriting.value.includes(id) ? "Rewriting…" : STANDINGS[standing],
  ].filter(Boolean);
  const typed = memory.isMine.value ? memory.typed.value?.[id] : undefined;

  return html`<li class=${standing === "given" ? "" : "unused"}>
    <div class="grows">
      ${(title || notes.length > 0) && html`<p>${title && html`<strong>${title}</strong>`}<span class="hint">${notes.join(" · ")}</span></p>`}
      ${typed === undefined ? html`<p class="words pre-wrap" dir="auto">${text}</p>` : html`<${Editor} thread=${thread} entry=${entry} typed=${typed} />`}
    </div>
    ${typed === undefined && items.some(Boolean) && html`<${Menu} label=${`Options for ${title || "this fact"}`} items=${items} />`}
  </li>`;
}

/** @param {{ thread: Thread, entry: Entry, typed: string }} props */
function Editor({ thread: { memory }, entry, typed }) {
  const box = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  useEffect(() => box.current?.focus(), []);
  const finish = () => memory.type(entry.id, null);
  const save = async () => (await memory.change(entry, { text: typed })) && finish();
  return html`<textarea ref=${box} class="input" dir="auto" aria-label="Its text" rows="4" style=${{ "--rows": 4 }} value=${typed}
      onInput=${withValue((text) => memory.type(entry.id, text))} />
    <div class="buttons">
      <button class="button" onClick=${finish}>Cancel</button>
      <button class="button primary" disabled=${!typed.trim()} onClick=${save}>Save</button>
    </div>`;
}
