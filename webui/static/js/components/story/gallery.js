import { html } from "htm/preact";
import { Drama, ListChecks } from "lucide";
import { useCallback, useMemo, useRef, useState } from "preact/hooks";
import { plural } from "../../rendering/format.js";
import { toggledRange } from "../../stores/clicks.js";
import { offerOf } from "../../stores/house.js";
import { imports } from "../../stores/imports.js";
import { libraryOrder, libraryRevision, listItems } from "../../stores/library.js";
import { playStarter, startScene } from "../../stores/scene.js";
import { isManaged } from "../../stores/session.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { withValue } from "../ui/fields.js";
import { Icon } from "../ui/icon.js";
import { useGrowing } from "../ui/more.js";
import { BulkBar } from "./bulk.js";
import { Picker, SearchBox } from "./picker.js";
import { hasTags, TagFilter } from "./tags.js";
import { Tile } from "./tile.js";

/** @import { Item, Kind } from "../../services/shapes.js" */

const ORDERS = {
  name: "By name",
  added: "Newest",
  edited: "Last edited",
  played: "Last played",
  scenes: "Most scenes",
};
const IMPORTS_PER_FETCH = 50;

/** @param {{ kind: Kind, name: string, about: string }} props */
export function Gallery({ kind, name, about }) {
  const [query, setQuery] = useState("");
  const [filter, setFilter] = useState({ favourites: false, house: false, tags: /** @type {string[]} */ ([]) });
  const [casting, setCasting] = useState(false);
  const order = libraryOrder.value;
  const importing = Math.ceil(
    imports.value.filter(({ report, error }) => !report && !error).length / IMPORTS_PER_FETCH,
  );
  const { value: found, error } = useFetched(
    async () => ({ items: await listItems(kind, query, order), query }),
    [query, order, libraryRevision.value, importing],
  );
  const tagged = useMemo(() => found?.items.filter((item) => hasTags(item, filter.tags)) ?? [], [found, filter]);
  const shown = tagged.filter((item) => (!filter.favourites || item.favourite) && (!filter.house || offerOf(item)));
  const [drawn, more] = useGrowing(shown, JSON.stringify([query, order, filter]));
  const { selected, setSelected, toggle } = useSelection(shown);
  const selectButton = useRef(/** @type {HTMLElement | null} */ (null));
  const stopSelecting = () => {
    setSelected(null);
    selectButton.current?.focus({ preventScroll: true });
  };

  const starter =
    kind === "character" &&
    !isManaged.value &&
    html`<button class="button" onClick=${playStarter}>Play the starter scene</button>`;
  if (!found) return html`<${Pending} error=${error} />`;
  if (!found.items.length && !found.query) {
    return html`<div class="empty"><${Icon} of=${Drama} /><h2>No ${kind}s yet</h2><p>${about}</p>${starter}</div>`;
  }
  return html`
    <div class="buttons gallery-tools">
      <${SearchBox} what="${kind}s" onChange=${setQuery} />
      ${starter}
      ${kind === "character" && html`<button class="button primary" onClick=${() => setCasting(true)}>New scene</button>`}
    </div>
    <${TagFilter} items=${tagged} filter=${filter} onChange=${setFilter} />
    <div class="gallery-head">
      <p class="hint grows" role="status">${shown.length ? plural(shown.length, kind) : "Nothing matches."}</p>
      <select class="input" aria-label="Order" onChange=${withValue((chosen) => (libraryOrder.value = chosen))}>
        ${Object.entries(ORDERS).map(([each, label]) => html`<option value=${each} selected=${each === order}>${label}</option>`)}
      </select>
      <button ref=${selectButton} class="button plain" aria-pressed=${!!selected} onClick=${() => setSelected(selected ? null : new Set())}>
        <${Icon} of=${ListChecks} />Select
      </button>
    </div>
    ${selected && html`<${BulkBar} items=${shown.filter(({ id }) => selected.has(id))} all=${shown} onSelect=${setSelected} onStop=${stopSelecting} />`}
    <ul class="gallery ${kind}s" aria-label=${name}>
      ${drawn.map((item) => html`<${Tile} key=${item.id} item=${item} selected=${selected?.has(item.id)} onToggle=${toggle} />`)}
    </ul>
    ${more}
    ${casting && html`<${Picker} kind="character" title="New scene" action="Begin" onPick=${startScene} onClose=${() => setCasting(false)} />`}
  `;
}

/**
 * `selected` is null while nothing is being selected. `toggle` never changes, so that only one tile is drawn again.
 * @param {Item[]} shown
 */
function useSelection(shown) {
  const [selected, setSelected] = useState(/** @type {Set<string> | null} */ (null));
  const latest = useRef({ shown, anchor: "" }).current;
  latest.shown = shown;
  const toggle = useCallback((/** @type {string} */ id, /** @type {boolean} */ asRange) => {
    const ids = latest.shown.map((item) => item.id);
    const anchor = asRange ? latest.anchor : id;
    latest.anchor = id;
    setSelected((now) => toggledRange(now, ids, id, anchor));
  }, []);
  return { selected, setSelected, toggle };
}
