import { html } from "htm/preact";
import { EyeOff } from "lucide";
import { useState } from "preact/hooks";
import { count, moment, shortName } from "../../rendering/format.js";
import { hasMarkup } from "../../rendering/markup-syntax.js";
import { splitReasoning } from "../../rendering/reasoning.js";
import { mayChange, otherAuthor } from "../../stores/room.js";
import { probabilitiesShown } from "../../stores/view.js";
import { Markdown } from "../prose/markdown.js";
import { Reasoning } from "../prose/reasoning.js";
import { TypedText } from "../prose/typed-text.js";
import { Portrait } from "../story/portrait.js";
import { usePictures } from "../story/stage.js";
import { CallView } from "../tools/call.js";
import { Flame, Icon } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";
import { Bar } from "../ui/progress.js";
import { Actions, BranchSwitcher } from "./actions.js";
import { Attachments } from "./attachments.js";
import { WithSources } from "./documents.js";
import { Editor } from "./editor.js";
import { Pictures } from "./pictures.js";
import { DirectionMark } from "./steering.js";
import { useSwipe } from "./swiping.js";
import { Tokens } from "./tokens.js";
import { WhisperMark } from "./witnesses.js";

/** @import { Signal } from "@preact/signals" */
/** @import { Message } from "../../services/shapes.js" */
/** @import { Thread } from "../../stores/thread.js" */
/** @typedef {{ thread: Thread, message: Message }} Props */

const FOLD_AT = 2000;
const NAMELESS_PLAYER = "User"; // what a scene’s prompt calls someone with no persona
const ENDINGS = new Map([
  ["length", "Cut off at the reply length."],
  ["stopped", "Stopped."],
  ["interrupted", "Interrupted."],
]);

/** @param {{ thread: Thread, source: Signal<Message>, last: boolean, found: boolean, afterCall: boolean, beforeCall: boolean }} props */
export function MessageView({ thread, source, last, found, afterCall, beforeCall }) {
  const message = source.value;
  const { id, role, hidden } = message;
  const swipe = useSwipe(thread, message, last);
  if (message.deleted) return html`<${Deleted} thread=${thread} message=${message} />`;
  if (role === "tool") return html`<${CallView} thread=${thread} message=${message} last=${last} found=${found} />`;
  const goesOn = afterCall && role === "assistant"; // as the same turn
  const onlyCalls = beforeCall && role === "assistant" && !message.content;
  const editing = thread.edit.message.value === id;
  const writing = message.status === "writing";
  const theirs = otherAuthor(thread, message);
  const name = role === "user" && message.name === NAMELESS_PLAYER ? null : message.name;
  const speaker = name ?? theirs ?? { user: "You", system: "System", assistant: writerOf({ thread, message }) }[role];
  const played = message.speaker && thread.scene.look(message.speaker, speaker);
  const looks = Object.entries({
    message: true,
    [role]: true,
    last,
    hidden,
    editing,
    found,
    theirs,
    played,
    whispered: message.audience.whisper,
    "after-call": goesOn,
  }).filter(([, on]) => on);

  return html`<article id="message-${id}" class=${looks.map(([name]) => name).join(" ")} tabindex="-1" ...${swipe}
    aria-label=${speaker} aria-busy=${writing} style=${{ "--voice": played ? played.colour : undefined }}>
    ${played ? html`<${Portrait} of=${played} />` : role === "assistant" && !goesOn && html`<div class="portrait"><${Flame} /></div>`}
    ${(role !== "user" || name || theirs) && !goesOn && html`<p class="speaker" title=${moment(message.created)}><bdi>${speaker}</bdi></p>`}
    <div class="message-body">
      <${Pictures} list=${message.attachments} />
      <${Attachments} list=${message.attachments} />
      ${editing ? html`<${Editor} thread=${thread} message=${message} />` : html`<${Content} thread=${thread} message=${message} />`}
      ${writing && html`<${Waiting} thread=${thread} message=${message} />`}
      <${Problem}>${message.error}<//>
      <${WhisperMark} thread=${thread} message=${message} />
      <${DirectionMark} message=${message} />
      ${hidden && html`<p class="aside"><${Icon} of=${EyeOff} />Hidden from the model</p>`}
      ${!editing && !onlyCalls && html`<${Ending} thread=${thread} message=${message} last=${last} />`}
      ${onlyCalls && message.siblings.length > 1 && html`<div class="actions beside"><${BranchSwitcher} thread=${thread} message=${message} /></div>`}
      ${!writing && !onlyCalls && html`<${Actions} thread=${thread} message=${message} />`}
    </div>
  </article>`;
}

/** @param {Props} props */
function Deleted({ thread, message }) {
  return html`<div class="deleted-message aside">Deleted message<${BranchSwitcher} thread=${thread} message=${message} /></div>`;
}

/**
 * A reply names its model only once it has ended, and in a scene its speaker only once that is chosen.
 * @param {Props} props
 */
function writerOf({ thread, message }) {
  if (message.status !== "writing") return shortName(message.model ?? "Assistant");
  return thread.scene.cast.value.length ? "The cast" : shortName(thread.model.status.value?.info?.name ?? "Assistant");
}

/** @param {Props} props */
function Content({ thread, message }) {
  const { role, status } = message;
  const content = thread.display.text(message, "content");
  const [unfolded, setUnfolded] = useState(false);
  const growing = status === "writing";
  const pictures = usePictures(thread, message.speaker);
  const tagged = role === "assistant" && !message.reasoning ? splitReasoning(content) : null;
  const thought = thread.display.text(message, "reasoning") || tagged?.reasoning;
  const reasoning =
    thought &&
    html`<${Reasoning} text=${thought} seconds=${message.reasoning_seconds} growing=${growing && (tagged?.thinking ?? !content)} />`;
  if (!content) return reasoning && html`<div class="content">${reasoning}</div>`;
  if (role === "assistant") {
    const text = html`<${Markdown} text=${tagged?.answer ?? content} growing=${growing} pictures=${pictures} />`;
    const coloured = message.probabilities && !growing && probabilitiesShown.value;
    const body = html`<div class="content">
      ${reasoning}
      ${coloured ? html`<${Tokens} key=${message.id} thread=${thread} message=${message}>${text}<//>` : text}
    </div>`;
    return message.sources.length ? html`<${WithSources} key=${message.id} message=${message}>${body}<//>` : body;
  }
  const isAsTyped = content === message.content && !(pictures && hasMarkup(content));
  const folded = isAsTyped && content.length > FOLD_AT && !unfolded;
  return html`<div class="content" title=${moment(message.created)}>
    ${reasoning}
    <${role === "user" && isAsTyped ? TypedText : Markdown} pictures=${pictures} text=${folded ? `${content.slice(0, FOLD_AT / 2)}…` : content} />
    ${folded && html`<button class="link" onClick=${() => setUnfolded(true)}>Show all ${count(content.length)} characters</button>`}
  </div>`;
}

/** @param {Props} props */
function Waiting({ thread, message }) {
  const reading = thread.tree.reading.value;
  if (reading?.message === message.id && reading.read_tokens < reading.prompt_tokens) {
    return html`<div class="progress reading">
      <p class="aside">Reading ${count(reading.read_tokens)} of ${count(reading.prompt_tokens)} tokens…</p>
      <${Bar} label="Reading the conversation" done=${reading.read_tokens} total=${reading.prompt_tokens} />
    </div>`;
  }
  const waiting = thread.tree.waiting.value;
  if (waiting?.message === message.id && waiting.place) {
    return html`<p class="aside">Waiting for a turn: number ${waiting.place} in line…</p>`;
  }
  if (message.content || message.reasoning) return null;
  const { info, presence, progress } = thread.model.status.value ?? {};
  const isAnswered = presence === "loaded" || (info && progress?.stage === "downloading");
  if (!isAnswered) return html`<p class="aside">Waiting for the model to load…</p>`;
  return html`<p class="typing-dots" aria-hidden="true"><span class="ember" /><span class="ember" /><span class="ember" /></p>`;
}

/**
 * How a message ended, if not well, and the way on from there.
 * @param {Props & { last: boolean }} props
 */
function Ending({ thread, message, last }) {
  const { role, status, content, id } = message;
  /** @type {(label: string, run: () => unknown) => unknown} */
  const offer = (label, run) =>
    last && thread.tree.canAct.value && html`<button class="link" onClick=${run}>${label}</button>`;
  if (status === "writing") return null;
  const isReply = role === "assistant";
  const legend =
    isReply && last && content && probabilitiesShown.value && html`<${Legend} recorded=${message.probabilities} />`;
  const ask = !isReply && offer("Get a reply", () => thread.reply());
  // In a scene the model also writes the player's turns, which can end as badly as a reply.
  if (status === "done" && (content || !(isReply || message.model)))
    return legend || (ask && html`<p class="aside">${ask}</p>`);
  const canGoOn = content || (message.reasoning && status !== "done");
  const retry = canGoOn
    ? offer("Continue", () => thread.continue(message))
    : offer("Try again", () => thread.reply({ replaces: id }));
  const silence = role === "user" ? "The model wrote nothing for you." : "The model said nothing.";
  return html`${legend}<p class="aside">
    ${status === "done" ? silence : ENDINGS.get(status)}
    ${mayChange(thread, message) && retry}
    ${content && ask}
  </p>`;
}

/** @param {{ recorded: boolean }} props */
function Legend({ recorded }) {
  if (!recorded) return html`<p class="aside">This reply has no recorded probabilities. The next one will.</p>`;
  return html`<p class="aside"><span class="scale" />The warmer, the less likely. Choose a token to see the others.</p>`;
}
