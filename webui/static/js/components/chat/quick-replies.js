import { html } from "htm/preact";
import { quickReplies } from "../../stores/quick-replies.js";
import { focusWriting } from "../../stores/view.js";

/** @import { QuickReply } from "../../services/shapes.js" */
/** @import { Thread } from "../../stores/thread.js" */

/** @param {{ thread: Thread }} props */
export function QuickReplies({ thread }) {
  const here = thread.scene.current.value.cast.length ? "scenes" : "chats";
  const shown = quickReplies.value.filter(({ shown_in }) => shown_in === "all" || shown_in === here);
  if (!shown.length || !thread.tree.canAct.value) return null;
  const last = thread.tree.last.value;
  /** @type {Record<QuickReply["action"], (text: string) => unknown>} */
  const actions = {
    send: (text) => thread.say(text),
    insert: (text) => {
      thread.draft.append(text);
      focusWriting();
    },
    direct: (direction) => thread.reply({ replaces: last?.id, direction }),
  };
  return html`<div class="quick-replies" role="group" aria-label="Quick replies">
    ${shown.map(
      ({ id, label, text, action }) => html`<button key=${id} class="chip words" title=${text}
        disabled=${action === "direct" && !(last && thread.mayRegenerate(last))} onClick=${() => actions[action](text)}>
        <bdi class="clipped">${label || text}</bdi>
      </button>`,
    )}
  </div>`;
}
