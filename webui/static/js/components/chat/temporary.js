// What a temporary chat has in place of an ordinary one's parts.

import { html } from "htm/preact";
import { MessageCircleDashed } from "lucide";
import { destroy, newTemporaryChat } from "../../stores/listings.js";
import { Icon, IconButton } from "../ui/icon.js";

/** @import { Thread } from "../../stores/thread.js" */

export const BeginTemporary = () =>
  html`<${IconButton} icon=${MessageCircleDashed} label="Temporary chat" onClick=${newTemporaryChat} />`;

/** @param {{ thread: Thread }} props */
export const EndTemporary = ({ thread }) =>
  !thread.failure.value && html`<button class="button" onClick=${() => destroy(thread.id)}>End chat</button>`;

export const TemporaryWelcome = () => html`<div class="empty">
  <${Icon} of=${MessageCircleDashed} />
  <h2>Nothing here is saved</h2>
  <p>This chat and its files stay in memory and in no list. They are gone when you end it, ten minutes after you
    leave it, or when Fireside stops.</p>
</div>`;

export const TemporaryEnded = () => html`<div class="empty">
  <${Icon} of=${MessageCircleDashed} />
  <h2>This temporary chat has ended</h2>
  <p>Nothing of it was kept.</p>
  <div class="buttons">
    <button class="button" onClick=${newTemporaryChat}>Another temporary chat</button>
    <a class="button primary" href="/">New chat</a>
  </div>
</div>`;
