import { html } from "htm/preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { withoutMarkup } from "../../rendering/markup-syntax.js";
import { splitReasoning } from "../../rendering/reasoning.js";
import { followAloud } from "../../stores/reading-aloud.js";
import { ReadOnly, RoomLine } from "../people/room.js";
import { CastBar } from "../story/cast-bar.js";
import { useDrop } from "../ui/drop.js";
import { Pending } from "../ui/fetched.js";
import { Composer } from "./composer.js";
import { ModelOffer } from "./model-offer.js";
import { ModelState } from "./model-state.js";
import { QuickReplies } from "./quick-replies.js";
import { Versions } from "./steering.js";
import { TemporaryWelcome } from "./temporary.js";
import { Transcript } from "./transcript.js";
import { ProjectWelcome, Welcome } from "./welcome.js";

/** @import { Thread } from "../../stores/thread.js" */

/** @param {{ thread: Thread }} props */
export function Chat({ thread }) {
  const { over, handlers } = useDrop((files) => thread.draft.attach(files));
  const canAct = thread.tree.canAct.value;
  useLayoutEffect(() => followAloud(thread), [thread]);
  return html`<div class="chat" ...${canAct ? handlers : {}}>
    <${Messages} thread=${thread} />
    <div class=${thread.replying.value ? "composer-dock lit" : "composer-dock"}>
      <${ModelState} model=${thread.model.status.value} />
      <${ModelOffer} />
      <${RoomLine} thread=${thread} />
      ${thread.scene.exists.value && html`<${CastBar} thread=${thread} />`}
      <${QuickReplies} thread=${thread} />
      <${canAct ? Composer : ReadOnly} thread=${thread} />
    </div>
    <${Announcer} thread=${thread} />
    <${Versions} thread=${thread} />
    ${over && html`<div class="drop-veil">Drop files to attach them</div>`}
  </div>`;
}

/** @param {{ thread: Thread }} props */
function Messages({ thread }) {
  if (thread.tree.path.value.length) return html`<${Transcript} thread=${thread} />`;
  if (thread.stored.value && !thread.tree.conversation.value) return html`<div class="empty"><${Pending} /></div>`;
  if (!thread.tree.canAct.value) return html`<div class="empty"><p>Nothing has been said yet.</p></div>`;
  const project = thread.tree.conversation.value?.project;
  if (project) return html`<${ProjectWelcome} project=${project} />`;
  return html`<${thread.isTemporary ? TemporaryWelcome : Welcome} thread=${thread} />`;
}

/**
 * Reads each new reply to a screen reader once, when it is whole, and not token by token.
 * @param {{ thread: Thread }} props
 */
function Announcer({ thread }) {
  const last = thread.tree.last.value;
  const lastAtOpening = useRef(thread.stored.peek() ? undefined : "");
  if (thread.tree.conversation.value) lastAtOpening.current ??= last?.id ?? "";
  if (last?.status === "writing") lastAtOpening.current = "";
  let words = "";
  if (last?.role === "assistant" && last.id !== lastAtOpening.current) {
    words = last.status === "writing" ? "Replying…" : withoutMarkup(splitReasoning(last.content).answer);
  }
  return html`<div class="unseen" role="status">${words}</div>`;
}
