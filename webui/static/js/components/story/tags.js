import { html } from "htm/preact";
import { House, Star, Tags } from "lucide";
import { useMemo, useState } from "preact/hooks";
import { count } from "../../rendering/format.js";
import { offerOf } from "../../stores/house.js";
import { Dialog } from "../ui/dialog.js";
import { Icon } from "../ui/icon.js";
import { useGrowing } from "../ui/more.js";
import { SearchBox } from "./picker.js";

/** @import { Item } from "../../services/shapes.js" */
/** @typedef {{ key: string, name: string, uses: number }} Tag Those that differ only in case have one key. */
/** @typedef {{ favourites: boolean, house: boolean, tags: string[] }} Filter */

const MOST_IN_ROW = 7;

/** @param {string} tag */
const keyOf = (tag) => tag.toLowerCase();

/** @type {(item: Item, tags: string[]) => boolean} */
export const hasTags = (item, tags) => tags.every((tag) => item.tags.some((each) => keyOf(each) === keyOf(tag)));

/** @type {(items: Item[]) => Tag[]} The commonest first. */
export function tagsOf(items) {
  /** @type {Map<string, Tag>} */
  const found = new Map();
  for (const name of items.flatMap(({ tags }) => tags)) {
    const tag = found.get(keyOf(name)) ?? { key: keyOf(name), name, uses: 0 };
    found.set(tag.key, { ...tag, uses: tag.uses + 1 });
  }
  return [...found.values()].sort((a, b) => b.uses - a.uses);
}

/** @param {{ tag: Tag, pressed: boolean, onClick: () => void }} props */
export function TagChip({ tag, pressed, onClick }) {
  return html`<button type="button" class="chip" data-count=${count(tag.uses)} aria-pressed=${pressed} onClick=${onClick}>
    <bdi class="clipped">${tag.name}</bdi>
  </button>`;
}

/**
 * Each chosen tag narrows the list, and the others are counted in what is left.
 * @param {{ items: Item[], filter: Filter, onChange: (filter: Filter) => void }} props
 */
export function TagFilter({ items, filter, onChange }) {
  const [browsing, setBrowsing] = useState(false);
  const chosen = filter.tags.map((name) => ({ key: keyOf(name), name, uses: items.length }));
  const all = useMemo(() => tagsOf(items), [items]);
  const tags = [...chosen, ...all.filter((tag) => !chosen.some(({ key }) => key === tag.key))];
  const chip = (/** @type {Tag} */ tag) => {
    const pressed = chosen.includes(tag);
    const next = pressed ? filter.tags.filter((name) => name !== tag.name) : [...filter.tags, tag.name];
    return html`<${TagChip} key=${tag.key} tag=${tag} pressed=${pressed} onClick=${() => onChange({ ...filter, tags: next })} />`;
  };
  return html`<div class="tags" role="group" aria-label="Tags">
    <button class="chip" aria-pressed=${filter.favourites} onClick=${() => onChange({ ...filter, favourites: !filter.favourites })}>
      <${Icon} of=${Star} />Favourites
    </button>
    ${
      (filter.house || items.some(offerOf)) &&
      html`<button class="chip" aria-pressed=${filter.house} onClick=${() => onChange({ ...filter, house: !filter.house })}>
        <${Icon} of=${House} />House library
      </button>`
    }
    ${tags.length > MOST_IN_ROW && html`<button class="chip" onClick=${() => setBrowsing(true)}><${Icon} of=${Tags} />All tags</button>`}
    ${tags.slice(0, Math.max(MOST_IN_ROW, chosen.length)).map(chip)}
    ${browsing && html`<${AllTags} tags=${tags} chip=${chip} onClose=${() => setBrowsing(false)} />`}
  </div>`;
}

/** @param {{ tags: Tag[], chip: (tag: Tag) => unknown, onClose: () => void }} props */
function AllTags({ tags, chip, onClose }) {
  const [query, setQuery] = useState("");
  const [drawn, more] = useGrowing(
    tags.filter(({ key }) => key.includes(keyOf(query.trim()))),
    query,
  );
  return html`<${Dialog} title="All tags" onClose=${onClose}>
    <${SearchBox} what="tags" onChange=${setQuery} />
    <div class="tags wrapped">${drawn.map(chip)}${more}</div>
  <//>`;
}
