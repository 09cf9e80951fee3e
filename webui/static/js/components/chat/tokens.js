import { html } from "htm/preact";
import { h } from "preact";
import { useMemo, useState } from "preact/hooks";
import { percent } from "../../rendering/format.js";
import { mayChange } from "../../stores/room.js";
import { isManaged } from "../../stores/session.js";
import { useFetched } from "../ui/fetched.js";
import { Problem } from "../ui/notices.js";
import { Popover } from "../ui/popover.js";
import { STEPS } from "./swiping.js";

/** @import { ShownToken } from "../../services/shapes.js" */
/** @import { Props } from "./message.js" */

/** @param {string} text */
const visible = (text) => text.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "⇥") || "∅";

/**
 * A reply coloured by how surprising each token was. It is one tab stop, and the arrows move within it.
 * @param {Props & { children: unknown }} props The children stand in until the tokens have come.
 */
export function Tokens({ thread, message, children }) {
  const { value: tokens, error } = useFetched(() => thread.tokens(message), [message.content]);
  const [chosen, setChosen] = useState(/** @type {HTMLElement | null} */ (null));
  const spans = useMemo(() => {
    const first = tokens?.findIndex(({ probability, text }) => probability !== null && text);
    return tokens?.map(({ text, probability }, index) => {
      if (probability === null || !text) return text;
      const label = `${text.trim() || visible(text)}, ${percent(probability)}`;
      const look = { class: "token", style: { "--surprise": 1 - Math.sqrt(probability) }, title: percent(probability) };
      const access = { role: "button", tabIndex: index === first ? 0 : -1, "aria-label": label };
      return h("span", { ...look, ...access, "data-index": index }, text);
    });
  }, [tokens]);
  if (!tokens) return html`${children}<${Problem}>${error}<//>`;

  const onClick = (/** @type {Event} */ { target }) => setChosen(/** @type {HTMLElement} */ (target).closest(".token"));
  const onKeyDown = (/** @type {KeyboardEvent & { currentTarget: HTMLElement }} */ event) => {
    const step = STEPS.get(event.key);
    const all = [.../** @type {NodeListOf<HTMLElement>} */ (event.currentTarget.querySelectorAll(".token"))];
    if (step) all[all.indexOf(/** @type {HTMLElement} */ (event.target)) + step]?.focus();
    else if (event.key === "Enter" || event.key === " ") onClick(event);
    else return;
    event.preventDefault();
  };

  const index = Number(chosen?.dataset.index);
  const branch = (/** @type {number} */ id) => {
    setChosen(null);
    thread.reply({ replaces: message.id, token: { index, id } });
  };
  return html`
    <div class="tokens pre-wrap" dir="auto" onClick=${onClick} onKeyDown=${onKeyDown}>${spans}</div>
    ${
      chosen &&
      html`<${Popover} anchor=${chosen} role="menu" label="Branch with another token" onClose=${() => setChosen(null)}>
        <${Alternatives} token=${tokens[index]} onChoose=${mayChange(thread, message) && !isManaged.value ? branch : undefined} />
      <//>`
    }
  `;
}

/** @param {{ token: ShownToken, onChoose?: (id: number) => void }} props */
function Alternatives({ token, onChoose }) {
  const listed = token.alternatives.some(({ id }) => id === token.id);
  const all = listed ? token.alternatives : [...token.alternatives, token];
  return all.map(
    ({ id, text, probability }) => html`<button role="menuitemradio" aria-checked=${id === token.id}
      class="menu-item alternative" style=${{ "--share": `${100 * (probability ?? 0)}%` }} aria-disabled=${!onChoose}
      onClick=${() => id !== null && onChoose?.(id)}>
      <code>${visible(text)}</code><span>${percent(probability ?? 0)}</span>
    </button>`,
  );
}
