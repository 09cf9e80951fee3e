import { html } from "htm/preact";
import { Search as Lens, ListFilter, X } from "lucide";
import { useEffect, useState } from "preact/hooks";
import { count, period } from "../../rendering/format.js";
import { search, titleOf } from "../../stores/listings.js";
import { projectName, routedProject } from "../../stores/projects.js";
import { navigate } from "../../stores/route.js";
import { chord } from "../../stores/shortcuts.js";
import { closeSheet } from "../../stores/view.js";
import { Modal } from "../ui/dialog.js";
import { useFetched } from "../ui/fetched.js";
import { withValue } from "../ui/fields.js";
import { Icon, IconButton } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";
import { filtersOf, SearchFilters } from "./search-filters.js";

/** @import { Hit } from "../../services/shapes.js" */
/** @import { Narrowing } from "./search-filters.js" */

/** @param {Hit} hit */
const open = ({ conversation, message }) => navigate(`/c/${conversation.id}${message ? `#${message}` : ""}`);

export function Search() {
  const [query, setQuery] = useState("");
  const [place, setPlace] = useState(0);
  const [pages, setPages] = useState(1);
  const [narrowing, setNarrowing] = useState(/** @type {Narrowing | null} */ (null));
  const [entered, setEntered] = useState(false);
  const { value: found, error } = useFetched(
    async () => (query.trim() ? search(query, pages, filtersOf(narrowing ?? {})) : undefined),
    [query, pages, narrowing],
  );
  const hits = found?.hits;
  const isCurrent = found?.q === query; // the hits of the last query stay on show until these have come
  useEffect(() => {
    document.getElementById(`hit-${place}`)?.scrollIntoView({ block: "nearest" });
  }, [place]);
  useEffect(() => {
    if (entered && isCurrent && hits?.[place]) open(hits[place]);
  }, [entered, found]);

  /** @type {(text: string, within: Narrowing | null) => void} */
  const ask = (text, within) => {
    setQuery(text);
    setNarrowing(within);
    setPlace(0);
    setPages(1);
    setEntered(false);
  };
  const onInput = withValue((text) => ask(text, narrowing));
  const here = { project: routedProject.value ?? undefined };
  const showMore = () => setPages(pages + 1);
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    if (chord(event) === "Enter") setEntered(true);
    else if (!hits?.length) return;
    else if (chord(event) === "ArrowDown" && found?.hasMore && place === hits.length - 1) showMore();
    else if (chord(event) === "ArrowDown") setPlace((place + 1) % hits.length);
    else if (chord(event) === "ArrowUp") setPlace((place + hits.length - 1) % hits.length);
    else return;
    event.preventDefault();
  };

  return html`<${Modal} label="Search" class="sheet search" onClose=${closeSheet}>
    <div class="search-box">
      <${Icon} of=${Lens} />
      <input role="combobox" aria-label="Search" aria-controls="hits" aria-expanded=${!!hits?.length} autofocus
        aria-activedescendant=${hits?.length ? `hit-${place}` : undefined} placeholder="Search every conversation"
        dir="auto" maxlength="200" value=${query} onInput=${onInput} onKeyDown=${onKeyDown} />
      <${IconButton} icon=${ListFilter} label="Narrow the search" aria-pressed=${!!narrowing}
        onClick=${() => ask(query, narrowing ? null : here)} />
      <${IconButton} icon=${X} label="Close" onClick=${closeSheet} />
    </div>
    ${narrowing && html`<${SearchFilters} value=${narrowing} onChange=${(/** @type {Narrowing} */ now) => ask(query, now)} />`}
    <div id="hits" class="hits" role="listbox" aria-label="Results" hidden=${!hits?.length}>
      ${hits?.map(
        (hit, index) => html`<div id="hit-${index}" role="option" aria-selected=${index === place}
          onPointerMove=${() => setPlace(index)} onClick=${() => open(hit)}>
          <p class="hit-title">
            <span class="clipped" dir="auto">${hit.source === "title" ? marked(hit) : titleOf(hit.conversation)}</span>
            <span class="hint clipped">${whereabouts(hit)}</span>
          </p>
          ${hit.source !== "title" && html`<p class="snippet" dir="auto">${marked(hit)}</p>`}
        </div>`,
      )}
    </div>
    <div class="search-note" role="status">
      ${hits?.length === 0 && html`<p class="hint">Nothing matches “${found?.q.trim()}”.</p>`}
      ${
        found?.hasMore &&
        html`<p class="hint">These are the first ${count(found.hits.length)}.${" "}
          <button class="link" onClick=${showMore}>Show more</button></p>`
      }
      <${Problem}>${error}<//>
    </div>
  <//>`;
}

/** @param {Hit} hit */
const whereabouts = ({ conversation: { archived, project, updated } }) =>
  [archived && "Archive", projectName(project), period(updated)].filter(Boolean).join(" · ");

/** @param {Hit} hit */
const marked = ({ snippet }) => snippet.map((text, index) => (index % 2 ? html`<mark>${text}</mark>` : text));
