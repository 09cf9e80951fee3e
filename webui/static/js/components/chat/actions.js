import { html } from "htm/preact";
import {
  Bookmark,
  ChevronLeft,
  ChevronRight,
  Compass,
  Ear,
  Eye,
  EyeOff,
  GitFork,
  Pencil,
  Pin,
  RefreshCw,
  ScrollText,
  StepForward,
  TextCursorInput,
  Trash2,
  Volume2,
} from "lucide";
import { useState } from "preact/hooks";
import { count, duration, plural, speed } from "../../rendering/format.js";
import { splitReasoning } from "../../rendering/reasoning.js";
import { readAloud } from "../../stores/reading-aloud.js";
import { mayChange } from "../../stores/room.js";
import { isManaged } from "../../stores/session.js";
import { narrow } from "../../stores/view.js";
import { voices } from "../../stores/voices.js";
import { FactDialog } from "../pages/about.js";
import { PromptView } from "../story/prompt-view.js";
import { CopyButton } from "../ui/copy-button.js";
import { Facts } from "../ui/facts.js";
import { IconButton } from "../ui/icon.js";
import { Menu } from "../ui/menu.js";
import { WithPopover } from "../ui/popover.js";
import { Steer } from "./steering.js";
import { AudienceEditor } from "./witnesses.js";

/** @import { Usage } from "../../services/shapes.js" */
/** @import { Props } from "./message.js" */

/** @param {Props} props */
export function Actions({ thread, message }) {
  const { id, hidden, content, usage } = message;
  const isReply = message.role === "assistant" || !!message.model; // in a scene, the model writes others too
  const { fork, hide, remove } = commonItems(thread, message);
  const changeable = mayChange(thread, message);
  const isEditable = changeable && (message.role === "user" || !isManaged.value);
  const [isSteering, setSteering] = useState(false); // kept here, since its button moves when a tablet is turned
  const steer = isReply && changeable && { label: "Steer", icon: Compass, run: () => setSteering(true) };
  const remembering = html`<${FactDialog} text=${content} />`;
  const prompt = html`<${PromptView} thread=${thread} message=${id} />`;
  const audience = html`<${AudienceEditor} thread=${thread} message=${message} />`;
  const hasPrompt = !!message.model && thread.tree.access.value === "own";
  const isPrivate = !(thread.isTemporary || thread.scene.exists.value || thread.tree.conversation.value?.shared);
  const items = [
    narrow.value && steer,
    isReply && { label: "Continue", icon: StepForward, run: () => thread.continue(message) },
    isReply &&
      !isManaged.value && {
        label: "Start it with my words",
        icon: TextCursorInput,
        run: () => thread.edit.begin(message, { opening: true }),
      },
    fork,
    isPrivate && { label: "Remember across chats", icon: Bookmark, opens: remembering },
    thread.memory.isMine.value &&
      !hidden && { label: "Pin to memory", icon: Pin, run: () => thread.memory.pinMessage(message) },
    hasPrompt && { label: "Show its prompt", icon: ScrollText, opens: prompt },
    thread.witnesses.areSeveral.value && { label: "Who witnessed this", icon: Ear, opens: audience },
    hide,
    remove,
  ];
  return html`<div class="actions beside nowrap">
    <${BranchSwitcher} thread=${thread} message=${message} />
    <div class="quiet beside">
      <${CopyButton} label="Copy" text=${isReply ? splitReasoning(content).answer : content} />
      ${isEditable && html`<${IconButton} icon=${Pencil} label="Edit" onClick=${() => thread.edit.begin(message)} />`}
      ${isReply && changeable && html`<${IconButton} icon=${RefreshCw} label="Regenerate" onClick=${() => thread.reply({ replaces: id })} />`}
      ${isReply && voices.value.length > 0 && html`<${IconButton} icon=${Volume2} label="Read aloud" onClick=${() => readAloud(thread, message)} />`}
      ${steer && !narrow.value && html`<${IconButton} icon=${steer.icon} label=${steer.label} onClick=${steer.run} />`}
      <${Menu} label="More" items=${changeable ? items : [fork]} />
      ${usage && html`<${ReplyStats} usage=${usage} />`}
    </div>
    ${isSteering && html`<${Steer} thread=${thread} message=${message} onClose=${() => setSteering(false)} />`}
  </div>`;
}

/**
 * The menu items that a tool call has too.
 * @param {Props["thread"]} thread
 * @param {Props["message"]} message
 */
export const commonItems = (thread, message) => ({
  fork: !thread.isTemporary && { label: "Fork from here", icon: GitFork, run: () => thread.fork(message) },
  hide: {
    label: message.hidden ? "Show to the model" : "Hide from the model",
    icon: message.hidden ? Eye : EyeOff,
    run: () => thread.toggleHidden(message),
  },
  remove: { label: "Delete", icon: Trash2, danger: true, run: () => thread.remove(message) },
});

/** @param {Props} props */
export function BranchSwitcher({ thread, message }) {
  const { siblings, id } = message;
  if (siblings.length < 2) return null;
  const place = siblings.indexOf(id) + 1;
  // `disabled` would take the focus away from an arrow that has just reached the end.
  return html`<div class="beside nowrap" role="group" aria-label="Alternatives">
    <${IconButton} icon=${ChevronLeft} label="Previous alternative" data-repeats aria-disabled=${place === 1}
      onClick=${() => thread.step(message, -1)} />
    <button class="place" title="Compare them" aria-live="polite" onClick=${() => thread.compare(siblings)}>${place} / ${siblings.length}</button>
    <${IconButton} icon=${ChevronRight} label="Next alternative" data-repeats aria-disabled=${place === siblings.length}
      onClick=${() => thread.step(message, 1)} />
  </div>`;
}

/** @param {{ usage: Usage }} props */
function ReplyStats({ usage }) {
  const rate = usage.tokens_per_second > 0 && speed(usage.tokens_per_second);
  const rows = [
    ["Tokens read", count(usage.prompt_tokens - usage.cached_tokens)],
    ["Tokens reused", count(usage.cached_tokens)],
    ["Tokens written", count(usage.reply_tokens)],
    ["First token after", duration(usage.first_token_seconds)],
    ["Speed", rate || "–"],
  ];
  return html`<${WithPopover} label="Figures for this reply">
    <button class="reply-stats" title="Figures for this reply">${rate || plural(usage.reply_tokens, "token")}</button>
    <div class="popover-text"><${Facts} rows=${rows} /></div>
  <//>`;
}
