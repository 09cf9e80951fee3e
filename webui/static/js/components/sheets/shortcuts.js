import { html } from "htm/preact";
import { SHORTCUTS } from "../../stores/shortcuts.js";
import { closeSheet } from "../../stores/view.js";
import { Dialog } from "../ui/dialog.js";
import { Facts } from "../ui/facts.js";

const APPLE = /Mac|iPhone|iPad/.test(navigator.userAgent);

/** @type {Record<string, string>} */
const NAMES = {
  Mod: APPLE ? "⌘" : "Ctrl",
  Alt: APPLE ? "⌥" : "Alt",
  Escape: "Esc",
  ArrowUp: "↑",
  ArrowDown: "↓",
  ArrowLeft: "←",
  ArrowRight: "→",
};

export function Shortcuts() {
  const drawn = (/** @type {string} */ keys) => keys.split("+").map((key) => html`<kbd>${NAMES[key] ?? key}</kbd>`);
  return html`<${Dialog} title="Keyboard shortcuts" onClose=${closeSheet}>
    <${Facts} rows=${SHORTCUTS.map(({ keys, does }) => [does, html`<span class="nowrap">${drawn(keys)}</span>`])} />
  <//>`;
}
