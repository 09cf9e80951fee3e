import { html } from "htm/preact";
import { ScrollText } from "lucide";
import { count } from "../../rendering/format.js";
import { showSheet } from "../../stores/view.js";
import { Icon } from "../ui/icon.js";
import { WithPopover } from "../ui/popover.js";
import { Bar } from "../ui/progress.js";

/** @import { Thread } from "../../stores/thread.js" */

/** @param {{ thread: Thread }} props */
export function ContextMeter({ thread }) {
  const memory = thread.tree.conversation.value?.memory;
  const context = thread.model.status.value?.info?.context;
  if (!memory?.tokens || !context) return null;
  const share = Math.min(100, Math.ceil((100 * memory.tokens) / context));
  const amount = `${count(memory.tokens)} of ${count(context)} tokens`;
  const isMine = thread.tree.access.value === "own";
  return html`<${WithPopover} label="Context">
    <button class="meter" aria-label="Context: ${share}%, ${amount}" title="Context: ${amount}">
      <svg viewBox="0 0 20 20" aria-hidden="true">
        <circle cx="10" cy="10" r="8" />
        <circle cx="10" cy="10" r="8" pathLength="100" stroke-dasharray="${share} 100" />
      </svg>
      ${share}%
    </button>
    <div class="popover-text progress">
      <p><strong>Context</strong><span class="muted">${amount}</span></p>
      <${Bar} label="Context in use" done=${memory.tokens} total=${context} />
      <p class="hint">
        ${thread.replying.value ? "Counts the prompt of this reply." : "Counts the conversation and an empty next message."}${" "}
        ${memory.start ? "The oldest messages no longer fit. A line marks where the model begins to read word for word." : "The model sees the whole conversation."}
      </p>
    </div>
    ${isMine && html`<button class="menu-item" onClick=${() => showSheet("prompt")}><${Icon} of=${ScrollText} />Show the exact prompt</button>`}
  <//>`;
}
