import { html } from "htm/preact";
import { Download, Upload } from "lucide";
import { useEffect } from "preact/hooks";
import { count, plural } from "../../rendering/format.js";
import { pickFiles } from "../../services/files.js";
import { forgetImports, importFiles, importFolder, importFormats, imports } from "../../stores/imports.js";
import { EXPORT_FORMATS, exportAs } from "../../stores/listings.js";
import { isManaged } from "../../stores/session.js";
import { closeSheet } from "../../stores/view.js";
import { Dialog } from "../ui/dialog.js";
import { useDrop } from "../ui/drop.js";
import { useFetched } from "../ui/fetched.js";
import { Fold } from "../ui/fields.js";
import { Icon } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";
import { Bar } from "../ui/progress.js";

/** @import { Import } from "../../stores/imports.js" */

export function Transfer() {
  return html`<${Dialog} title=${isManaged.value ? "Export" : "Import and export"} onClose=${closeSheet}>
    ${!isManaged.value && html`<${Importing} />`}
    <h3>Export every conversation</h3>
    <ul class="rows">
      ${EXPORT_FORMATS.map(
        ({ format, name, note }) => html`<li>
          <div class="grows"><strong>${name}</strong><p class="hint">${note}</p></div>
          <button class="button" aria-label="Export as ${name}" onClick=${() => exportAs(format)}>
            <${Icon} of=${Download} />Export
          </button>
        </li>`,
      )}
    </ul>
  <//>`;
}

function Importing() {
  const { over, handlers } = useDrop(importFiles);
  const formats = useFetched(importFormats, []).value;
  useEffect(() => forgetImports, []); // or the library would report them again
  return html`
    <button class=${over ? "drop-zone over" : "drop-zone"} ...${handlers} onClick=${async () => importFiles(await pickFiles())}>
      <${Icon} of=${Upload} />
      <strong>Choose files to import, or drop them here, zipped or not</strong>
      <span class="hint">${formats?.join(" · ")}</span>
    </button>
    <p class="hint">
      Coming from SillyTavern? Its backup ZIP brings everything, and so does your user folder.${" "}
      <button class="link" onClick=${async () => importFolder(await pickFiles({ folder: true }))}>Import a folder</button>
    </p>
    <ul class="rows" aria-label="Imports" aria-live="polite">${imports.value.map(Outcome)}</ul>
  `;
}

/** @param {NonNullable<Import["report"]>} report */
function gains({ imported, projects, library, presets, scripts, quick_replies }) {
  const kinds = [
    ...imported.map(() => "conversation"),
    ...projects.map(() => "project"),
    ...library.map(({ kind }) => kind),
    ...presets.map(() => "preset"),
    ...scripts.map(() => "regex script"),
    ...quick_replies.map(() => "quick-reply button"),
  ];
  const each = [...Map.groupBy(kinds, (kind) => kind)].map(([kind, all]) => plural(all.length, kind));
  return each.join(", ") || "nothing new";
}

/** @param {Import} entry */
export function Outcome({ name, report, error }) {
  return html`<li>
    <div class="grows">
      <strong dir="auto">${name}</strong>
      ${!report && !error && html`<${Bar} label="Importing ${name}" done=${0} total=${0} />`}
      <${Problem}>${error}<//>
      ${
        report &&
        html`<p class="hint">
          Imported ${gains(report)} (${report.formats.join(", ")}).
          ${report.duplicates > 0 && ` Already here: ${count(report.duplicates)}.`}
        </p>`
      }
      ${
        !!report?.skipped.length &&
        html`<${Fold} title="What was skipped">${report.skipped.map((note) => html`<p class="hint">${note}</p>`)}<//>`
      }
    </div>
  </li>`;
}
