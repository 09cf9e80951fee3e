import { html } from "htm/preact";
import { Download, Drama, Image, MessageCircle, Plus, Trash2, Upload, X } from "lucide";
import { useState } from "preact/hooks";
import { count, plural } from "../../rendering/format.js";
import { pickFiles } from "../../services/files.js";
import { forgetImports, importFiles, imports } from "../../stores/imports.js";
import { createItem, destroyItem, editItem, exportItem, libraryRevision, listItems } from "../../stores/library.js";
import { route } from "../../stores/route.js";
import { playStarter, startScene } from "../../stores/scene.js";
import { BackupNote } from "../pages/backup-note.js";
import { Outcome } from "../sheets/transfer.js";
import { TopBar } from "../top-bar.js";
import { Confirm } from "../ui/dialog.js";
import { useDrop } from "../ui/drop.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Icon, IconButton } from "../ui/icon.js";
import { Menu } from "../ui/menu.js";
import { Picker, SearchBox } from "./picker.js";
import { Portrait } from "./portrait.js";

/** @import { Item, Kind } from "../../services/story-shapes.js" */

const COLLECTIONS = {
  character: { name: "Characters", about: "Drop SillyTavern cards here, as PNG, JSON or CHARX, or write your own." },
  persona: { name: "Personas", about: "A persona is who you are in a story: a name, a portrait and a few lines." },
  lorebook: { name: "Lorebooks", about: "A lorebook tells the model of a place or a person when the story names it." },
};
const PAGE = 60;
const MAX_TAGS = 12;

export function LibraryPage() {
  const kind = /** @type {Kind} */ (route.value.path.slice(1, -1));
  const { over, handlers } = useDrop(importFiles);
  return html`<main class="main" ...${handlers}>
    <${TopBar} title="Library">
      <button class="button plain" onClick=${async () => importFiles(await pickFiles())}><${Icon} of=${Upload} />Import</button>
      <button class="button" aria-label="New ${kind}" onClick=${() => createItem(kind)}><${Icon} of=${Plus} />New</button>
    <//>
    <div class="page library">
      <div class="column stack">
        <div class="collections">
          ${Object.entries(COLLECTIONS).map(
            ([each, { name }]) =>
              html`<a href="/${each}s" aria-current=${each === kind ? "page" : undefined}>${name}</a>`,
          )}
        </div>
        <${Imports} />
        <${Gallery} key=${kind} kind=${kind} />
      </div>
    </div>
    ${over && html`<div class="drop-veil">Drop cards and lorebooks to import them</div>`}
  </main>`;
}

/** Of many files, only those with something to say are listed. */
function Imports() {
  const all = imports.value;
  if (!all.length) return null;
  const done = all.filter(({ report }) => report).length;
  const noteworthy = all.filter(({ report, error }) => error || report?.skipped.length || report?.duplicates);
  return html`<section class="card import-report" aria-label="Imports">
    <div class="sheet-head">
      <strong role="status">Imported ${count(done)} of ${plural(all.length, "file")}</strong>
      <${IconButton} icon=${X} label="Dismiss" onClick=${forgetImports} />
    </div>
    <ul class="rows">${noteworthy.map(Outcome)}</ul>
  </section>`;
}

/** @param {{ kind: Kind }} props */
function Gallery({ kind }) {
  const [query, setQuery] = useState("");
  const [chosenTag, setTag] = useState("");
  const [limit, setLimit] = useState(PAGE);
  const [casting, setCasting] = useState(false);
  const { value: found, error } = useFetched(
    async () => ({ items: await listItems(kind, query), query }),
    [query, libraryRevision.value, imports.value],
  );
  const starter =
    kind === "character" && html`<button class="button" onClick=${playStarter}>Play the starter scene</button>`;
  if (!found) return html`<${Pending} error=${error} />`;
  const { items } = found;
  if (!items.length && !found.query) {
    return html`<div class="empty"><${Icon} of=${Drama} /><h2>No ${kind}s yet</h2><p>${COLLECTIONS[kind].about}</p>${starter}</div>`;
  }
  const tags = commonTags(items);
  const tag = tags.includes(chosenTag) ? chosenTag : "";
  const shown = items.filter((item) => !tag || item.tags.includes(tag));
  return html`
    <div class="buttons gallery-tools">
      <${SearchBox} what="${kind}s" onChange=${setQuery} />
      ${starter}
      ${starter && html`<button class="button primary" onClick=${() => setCasting(true)}>New scene</button>`}
    </div>
    <div class="tags" role="group" aria-label="Tags" hidden=${!tags.length}>
      ${tags.map(
        (
          each,
        ) => html`<button key=${each} class="chip" aria-pressed=${each === tag} onClick=${() => setTag(each === tag ? "" : each)}>
          <bdi class="clipped">${each}</bdi>
        </button>`,
      )}
    </div>
    <ul class="gallery ${kind}s" aria-label=${COLLECTIONS[kind].name}>
      ${shown.slice(0, limit).map((item) => html`<${Tile} key=${item.id} item=${item} />`)}
    </ul>
    ${!shown.length && html`<p class="muted">Nothing matches.</p>`}
    ${shown.length > limit && html`<button class="button" onClick=${() => setLimit(limit + PAGE)}>Show more</button>`}
    ${casting && html`<${Picker} kind="character" title="New scene" action="Begin" onPick=${startScene} onClose=${() => setCasting(false)} />`}
  `;
}

/** @param {Item[]} items */
function commonTags(items) {
  /** @type {Map<string, number>} */
  const uses = new Map();
  for (const tag of items.flatMap(({ tags }) => tags)) uses.set(tag, (uses.get(tag) ?? 0) + 1);
  const commonestFirst = [...uses].sort((a, b) => b[1] - a[1]);
  return commonestFirst.slice(0, MAX_TAGS).map(([tag]) => tag);
}

/** @param {{ item: Item }} props */
function Tile({ item }) {
  const [doomed, setDoomed] = useState(false);
  const { name, kind, blurb } = item;
  const isCharacter = kind === "character";
  const items = [
    isCharacter && { label: "Export as PNG", icon: Image, run: () => exportItem(item, "png") },
    { label: "Export as JSON", icon: Download, run: () => exportItem(item, "json") },
    { label: "Delete", icon: Trash2, danger: true, run: () => setDoomed(true) },
  ];
  return html`<li class="card">
    <button class="cover" aria-label="Edit ${name}" onClick=${() => editItem(item)}>
      ${kind !== "lorebook" && html`<${Portrait} of=${item} />`}
      <strong class="clipped" dir="auto">${name}</strong>
    </button>
    <p class="hint" dir="auto">${blurb}</p>
    <div class="buttons">
      ${
        isCharacter &&
        html`<button class="button plain" aria-label="Chat with ${name}" onClick=${() => startScene([item.id])}>
          <${Icon} of=${MessageCircle} />Chat
        </button>`
      }
      <${Menu} label="Options for ${name}" items=${items} />
    </div>
    ${
      doomed &&
      html`<${Confirm} title="Delete for good?" action="Delete" onConfirm=${() => destroyItem(item)} onClose=${() => setDoomed(false)}>
        “${name}” leaves the library and every scene. The messages stay. This cannot be undone.${" "}
        <${BackupNote} />
      <//>`
    }
  </li>`;
}
