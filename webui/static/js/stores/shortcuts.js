import { openNeighbour } from "./listings.js";
import { thread } from "./live.js";
import { navigate } from "./route.js";
import { focusWriting, showSheet, toggleSettings, toggleSidebar } from "./view.js";

/** @import { Message } from "../services/shapes.js" */

/** @param {(message: Message) => unknown} action */
const onLastReply = (action) => () => {
  const { last, conversation, canAct } = thread.value.tree;
  if (canAct.value && conversation.value?.kind === "chat" && last.value?.role === "assistant") action(last.value);
};

/**
 * "Mod" is Ctrl, or Command on a Mac. Those with nothing to run belong to a text box, and are here for the help sheet.
 * @type {{ keys: string, does: string, run?: () => unknown }[]}
 */
export const SHORTCUTS = [
  { keys: "Mod+Shift+O", does: "New chat", run: () => navigate("/") },
  { keys: "Mod+K", does: "Search", run: () => showSheet("search") },
  { keys: "Alt+ArrowUp", does: "Previous conversation", run: () => openNeighbour(-1) },
  { keys: "Alt+ArrowDown", does: "Next conversation", run: () => openNeighbour(1) },
  { keys: "Mod+B", does: "Show or hide the sidebar", run: toggleSidebar },
  { keys: "Mod+.", does: "Show or hide the settings", run: toggleSettings },
  { keys: "Mod+I", does: "Go to the text box", run: focusWriting },
  { keys: "Enter", does: "Send" },
  { keys: "Shift+Enter", does: "New line" },
  {
    keys: "Escape",
    does: "Stop the reply",
    run: () => thread.value.replying.value && thread.value.tree.access.value !== "read" && thread.value.stop(),
  },
  { keys: "Mod+Shift+Enter", does: "Regenerate", run: onLastReply(({ id }) => thread.value.reply({ replaces: id })) },
  { keys: "Alt+Enter", does: "Continue the reply", run: onLastReply((message) => thread.value.continue(message)) },
  { keys: "ArrowUp", does: "Edit your last message, from an empty box" },
  { keys: "ArrowLeft", does: "Previous alternative, from an empty box" },
  { keys: "ArrowRight", does: "Next alternative or a new one, from an empty box" },
  { keys: "Mod+Enter", does: "Save an edit, or continue a notepad" },
  { keys: "Mod+/", does: "These shortcuts", run: () => showSheet("shortcuts") },
];

/**
 * A key press as it is written above. It is empty while an input method is composing: Safari ends
 * the composition before it reports the Enter that ended it, and marks that only by the key code.
 * @param {KeyboardEvent} event
 */
export function chord(event) {
  if (event.isComposing || event.keyCode === 229 || !event.key) return "";
  const latin = /^\P{ASCII}$/u.test(event.key) ? event.code.replace("Key", "") : event.key; // as on a Russian keyboard
  const key = latin.length === 1 ? latin.toUpperCase() : latin;
  const shifted = event.shiftKey && /^[A-Z]/.test(key); // some keyboards need Shift to type "/" at all
  const held = [(event.ctrlKey || event.metaKey) && "Mod", event.altKey && "Alt", shifted && "Shift"];
  return [...held, key].filter(Boolean).join("+");
}

export function startShortcuts() {
  addEventListener("keydown", (event) => {
    if (event.defaultPrevented || document.querySelector("dialog[open]")) return;
    const pressed = chord(event);
    const run = SHORTCUTS.find(({ keys }) => keys === pressed)?.run;
    if (!run) return;
    event.preventDefault();
    run();
  });
}
