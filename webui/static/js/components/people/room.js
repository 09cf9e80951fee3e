// What a shared conversation adds around the messages.

import { html } from "htm/preact";
import { UserPlus } from "lucide";
import { useEffect } from "preact/hooks";
import { listed } from "../../rendering/format.js";
import { awaited, noteTyping, presence } from "../../stores/room.js";
import { me, session } from "../../stores/session.js";
import { showSheet } from "../../stores/view.js";
import { IconButton } from "../ui/icon.js";
import { Avatar } from "./avatar.js";

/** @import { Conversation } from "../../services/shapes.js" */
/** @import { Thread } from "../../stores/thread.js" */

const MAX_FACES = 4;

/** @param {Conversation["members"]} people */
const names = (people) => listed(people.map(({ id, name }) => (id === me.value ? "you" : name)));

/** @type {(thread: Thread, doing: "present" | "typing") => Conversation["members"]} */
function those({ id, tree }, doing) {
  const ids = presence.value?.id === id ? presence.value[doing] : [];
  return tree.conversation.value?.members.filter((member) => ids.includes(member.id)) ?? [];
}

/**
 * Who is here, and the way to let others in.
 * @param {{ thread: Thread }} props
 */
export function RoomButton({ thread }) {
  const conversation = thread.tree.conversation.value;
  if (!session.value.shared || conversation?.kind !== "chat") return null;
  const open = () => showSheet("share");
  const here = those(thread, "present");
  if (!conversation.shared || !here.length)
    return html`<${IconButton} icon=${UserPlus} label="Share" onClick=${open} />`;
  return html`<button class="faces" aria-label="Here: ${names(here)}" onClick=${open}>
    ${here.slice(0, MAX_FACES).map((person) => html`<${Avatar} key=${person.id} person=${person} />`)}
    ${here.length > MAX_FACES && html`<span class="avatar" data-mark="+${here.length - MAX_FACES}" />`}
  </button>`;
}

/**
 * Who is typing, or whose turn it still is. It keeps its height when empty, so that nothing jumps.
 * @param {{ thread: Thread }} props
 */
export function RoomLine({ thread }) {
  const { content } = thread.draft.current.value;
  useEffect(() => {
    if (!content || document.activeElement?.id === "writing") noteTyping(thread);
  }, [content]);
  const conversation = thread.tree.conversation.value;
  if (!conversation?.shared) return null;
  const typists = those(thread, "typing").filter(({ id }) => id !== me.value);
  const silent = awaited(thread, conversation);
  const parts = [
    typists.length > 0 && `${names(typists)} ${typists.length > 1 ? "are" : "is"} typing…`,
    silent.length > 0 && `Waiting for ${names(silent)}.`,
  ];
  return html`<p class="room-line hint clipped" role="status">${parts.filter(Boolean).join(" ")}</p>`;
}

/**
 * In the place of the text box.
 * @param {{ thread: Thread }} props
 */
export function ReadOnly({ thread }) {
  const leaf = thread.tree.privateLeaf.value;
  if (!leaf) return html`<p class="card read-only muted">This conversation is shared with you to read.</p>`;
  const back = () => {
    thread.tree.rejoin();
    thread.showEnd();
  };
  return html`<div class="card read-only stack">
    <p class="muted" role="status">Only you are looking at this branch.</p>
    <div class="buttons">
      ${thread.tree.access.value !== "read" && html`<button class="button" onClick=${() => thread.select(leaf)}>Bring everyone here</button>`}
      <button class="button primary" onClick=${back}>Back to the room</button>
    </div>
  </div>`;
}
