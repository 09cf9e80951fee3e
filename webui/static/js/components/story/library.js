import { html } from "htm/preact";
import { Plus, Upload, X } from "lucide";
import { count, plural } from "../../rendering/format.js";
import { pickFiles } from "../../services/files.js";
import { forgetImports, importFiles, imports } from "../../stores/imports.js";
import { createItem } from "../../stores/library.js";
import { route } from "../../stores/route.js";
import { isManaged } from "../../stores/session.js";
import { Outcome } from "../sheets/transfer.js";
import { TopBar } from "../top-bar.js";
import { useDrop } from "../ui/drop.js";
import { Icon, IconButton } from "../ui/icon.js";
import { Gallery } from "./gallery.js";

const COLLECTIONS = {
  character: { name: "Characters", about: "Drop SillyTavern cards here, as PNG, JSON or CHARX, or write your own." },
  persona: { name: "Personas", about: "A persona is who you are in a story: a name, a portrait and a few lines." },
  lorebook: { name: "Lorebooks", about: "A lorebook tells the model of a place or a person when the story names it." },
};

export function LibraryPage() {
  const kind = /** @type {keyof typeof COLLECTIONS} */ (route.value.path.slice(1, -1));
  const { over, handlers } = useDrop(importFiles);
  const isChosen = isManaged.value && kind !== "persona";
  const about = isChosen ? `An administrator chooses your ${kind}s.` : COLLECTIONS[kind].about;
  return html`<main class="main" ...${isManaged.value ? {} : handlers}>
    <${TopBar} title="Library">
      ${!isManaged.value && html`<button class="button plain" onClick=${async () => importFiles(await pickFiles())}><${Icon} of=${Upload} />Import</button>`}
      ${!isChosen && html`<button class="button" aria-label="New ${kind}" onClick=${() => createItem(kind)}><${Icon} of=${Plus} />New</button>`}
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
        <${Gallery} key=${kind} kind=${kind} name=${COLLECTIONS[kind].name} about=${about} />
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
