// Where memory shows outside its panel.

import { html } from "htm/preact";
import { showSheet } from "../../stores/view.js";

/** @import { Message, Quote } from "../../services/shapes.js" */
/** @import { Thread } from "../../stores/thread.js" */

const showMemory = () => showSheet("memory");

/** @param {{ thread: Thread }} props */
export function WindowStart({ thread }) {
  return html`<p class="memory-line">
    <span>The model reads word for word from here</span>
    <button class="link" onClick=${showMemory}>${thread.settings.current.value.summarize ? "Memory" : "Memory is off"}</button>
  </p>`;
}

/** @param {{ thread: Thread, message: Message }} props */
export function SceneBreak({ thread, message }) {
  return html`<p class="memory-line" id="message-${message.id}">
    <span>A new scene</span>
    <button class="link" onClick=${showMemory}>Memory</button>
    ${thread.tree.access.value === "own" && html`<button class="link" onClick=${() => thread.remove(message)}>Join to the last</button>`}
  </p>`;
}

/** @param {{ quotes: Quote[] }} props For the prompt view. */
export function Recalled({ quotes }) {
  const row = (/** @type {Quote} */ { name, text }) =>
    html`<li><p class="grows" dir="auto"><strong><bdi>${name}</bdi>:</strong> ${text}</p></li>`;
  return (
    quotes.length > 0 &&
    html`<h3>Recalled</h3><ul class="rows activations" aria-label="Recalled">${quotes.map(row)}</ul>`
  );
}
