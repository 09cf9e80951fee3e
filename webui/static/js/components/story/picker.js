import { html } from "htm/preact";
import { useState } from "preact/hooks";
import { count } from "../../rendering/format.js";
import { listItems } from "../../stores/library.js";
import { isManaged } from "../../stores/session.js";
import { Dialog } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { withValue } from "../ui/fields.js";
import { useGrowing } from "../ui/more.js";
import { Portrait } from "./portrait.js";

/** @import { Item, Kind } from "../../services/shapes.js" */

export const MAX_PICKS = { character: 16, persona: 1, lorebook: 64, background: 1 };

/** @param {{ what: string, onChange: (text: string) => void }} props */
export function SearchBox({ what, onChange }) {
  return html`<input type="search" class="input" dir="auto" aria-label="Search ${what}" placeholder="Search ${what}"
    maxlength="200" onInput=${withValue(onChange)} />`;
}

/**
 * Chooses several things of the library, in the order of the clicks. Favourites are offered first.
 * @param {{ kind: Kind, title: string, action: string, taken?: string[], onPick: (ids: string[]) => unknown,
 *   onClose: () => void }} props
 */
export function Picker({ kind, title, action, taken = [], onPick, onClose }) {
  const [query, setQuery] = useState("");
  const [picked, setPicked] = useState(/** @type {string[]} */ ([]));
  const { value: items, error } = useFetched(() => listItems(kind, query), [query]);
  const free = items?.filter(({ id }) => !taken.includes(id));
  const [drawn, more] = useGrowing(free?.toSorted((a, b) => Number(b.favourite) - Number(a.favourite)) ?? [], query);
  const room = MAX_PICKS[kind] - taken.length - picked.length;
  const row = (/** @type {Item} */ item) => {
    const checked = picked.includes(item.id);
    const toggle = () => setPicked(checked ? picked.filter((id) => id !== item.id) : [...picked, item.id]);
    return html`<label key=${item.id} class="pick">
      <${Portrait} of=${item} />
      <span class="grows"><strong class="clipped" dir="auto">${item.name}</strong>
        <span class="hint clipped" dir="auto">${item.blurb}</span></span>
      <input type="checkbox" aria-label=${item.name} checked=${checked} disabled=${!checked && room <= 0} onChange=${toggle} />
    </label>`;
  };
  const finish = () => {
    onClose();
    onPick(picked);
  };
  return html`<${Dialog} title=${title} onClose=${onClose}>
    <${SearchBox} what="${kind}s" onChange=${setQuery} />
    <div class="picks">
      ${free ? drawn.map(row) : html`<${Pending} error=${error} />`}${more}
      ${free?.length === 0 && html`<p class="muted">Nothing to choose. ${isManaged.value ? `An administrator chooses your ${kind}s.` : html`Import or write ${kind}s in <a href="/${kind}s">the library</a>.`}</p>`}
    </div>
    <div class="buttons">
      <p class="hint">Room for ${count(room)} more.</p>
      <button class="button primary" disabled=${!picked.length} onClick=${finish}>${action}</button>
    </div>
  <//>`;
}
