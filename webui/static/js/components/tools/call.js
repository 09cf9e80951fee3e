// A tool call and its result. Neither is trusted, so both are drawn as plain text.

import { html } from "htm/preact";
import { ChevronRight, EyeOff, RefreshCw, Wrench } from "lucide";
import { useState } from "preact/hooks";
import { mayChange } from "../../stores/room.js";
import { decide, toolServers } from "../../stores/tools.js";
import { BranchSwitcher, commonItems } from "../chat/actions.js";
import { Icon } from "../ui/icon.js";
import { Menu } from "../ui/menu.js";
import { Problem } from "../ui/notices.js";

/** @import { Decision, Message, ToolCall } from "../../services/shapes.js" */
/** @import { Props } from "../chat/message.js" */

const STATES = new Map([
  ["pending", "Needs approval"],
  ["writing", "Running…"],
  ["declined", "Declined"],
  ["failed", "Failed"],
  ["stopped", "Stopped"],
  ["interrupted", "Interrupted"],
]);
// Characters that could hide or reorder what someone is asked to approve.
const INVISIBLE = /[^\P{Cc}\n\t]|\p{Bidi_Control}|[\u200b\u2060\ufeff\u{e0000}-\u{e007f}]/gu;

/** @param {unknown} value */
function spelled(value) {
  const text = typeof value === "string" && value ? value : JSON.stringify(value, null, 2);
  return text.replace(INVISIBLE, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/** @param {Props & { last: boolean, found: boolean }} props */
export function CallView({ thread, message, last, found }) {
  const { id, status, hidden, call } = message;
  const [chosen, setChosen] = useState({ id: "", open: false });
  const waits = status === "pending";
  const open = chosen.id === id ? chosen.open : waits || found;
  const canAct = thread.tree.canAct.value;
  if (!call) return null; // it was erased, and then undeleted
  const preview = Object.values(call.arguments).map(spelled).join(", ").slice(0, 200);

  return html`<article id="message-${id}" class="message tool ${found ? "found" : ""}" tabindex="-1"
    aria-label="Call of ${call.tool}" aria-busy=${status === "writing"}>
    <div class="message-body">
      <div class="call ${status}">
        <div class="call-head beside">
          <button aria-expanded=${open} onClick=${() => setChosen({ id, open: !open })}>
            <${Icon} of=${Wrench} /><b class="clipped">${spelled(call.tool)}</b>
            <span class="clipped gist">${open ? call.server : preview}</span>
            <span class=${status === "writing" ? "glowing state" : "state"}>${STATES.get(status)}</span>
            <${Icon} of=${ChevronRight} />
          </button>
          <${BranchSwitcher} thread=${thread} message=${message} />
          ${status !== "writing" && html`<${CallMenu} thread=${thread} message=${message} />`}
        </div>
        ${open && html`<${Details} call=${call} message=${message} />`}
        ${waits && open && canAct && html`<${Approval} thread=${thread} message=${message} call=${call} />`}
      </div>
      <${Problem}>${message.error}<//>
      ${hidden && html`<p class="aside"><${Icon} of=${EyeOff} />Hidden from the model</p>`}
      ${
        last &&
        !(waits || thread.replying.value) &&
        html`<p class="aside">
          ${status === "interrupted" && "Fireside stopped during this call. It may have taken effect, and is not run again."}
          ${canAct && html`<button class="link" onClick=${() => thread.reply()}>Get a reply</button>`}
        </p>`
      }
    </div>
  </article>`;
}

/** @param {{ call: ToolCall, message: Message }} props */
function Details({ call, message }) {
  const given = Object.entries(call.arguments);
  const result = message.content || (message.status === "done" && "No output");
  return html`
    <dl class="call-part" tabindex="0" aria-label="Arguments">
      ${given.map(([name, value]) => html`<dt>${spelled(name)}</dt><dd><code>${spelled(value)}</code></dd>`)}
      ${!given.length && html`<dt>Arguments</dt><dd>None</dd>`}
    </dl>
    ${result && html`<dl class="call-part result" tabindex="0"><dt>Result</dt><dd><code dir="auto">${result}</code></dd></dl>`}
  `;
}

/** @param {Props & { call: ToolCall }} props */
function Approval({ thread, message, call }) {
  /** @type {(label: string, decision: Decision, look: string) => unknown} */
  const button = (label, decision, look) =>
    html`<button class="button ${look}" onClick=${() => decide(thread, message, decision)}>${label}</button>`;
  const mayRun = toolServers.value?.some(({ name }) => name === call.server);
  return html`<div class="buttons call-part">
    ${toolServers.value && !mayRun && html`<p class="hint">Someone who may use ${call.server} must allow this.</p>`}
    ${button("Decline", "decline", "plain")}
    ${mayRun && !thread.isTemporary && button("Always allow", "always", "")}
    ${mayRun && button("Allow once", "once", "primary")}
  </div>`;
}

/** @param {Props} props */
function CallMenu({ thread, message }) {
  const { fork, hide, remove } = commonItems(thread, message);
  const caller = thread.tree.path.value
    .map((each) => each.peek())
    .findLast(({ role, depth }) => role === "assistant" && depth < message.depth);
  const again = !!caller && { label: "Regenerate", icon: RefreshCw, run: () => thread.reply({ replaces: caller.id }) };
  return html`<${Menu} label="More" items=${mayChange(thread, message) ? [again, fork, hide, remove] : [fork]} />`;
}
