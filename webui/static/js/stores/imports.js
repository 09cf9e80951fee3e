import { signal } from "@preact/signals";
import { archive } from "../services/api.js";
import { libraryRevision } from "./library.js";
import { explain } from "./notices.js";
import { refreshPresets } from "./presets.js";
import { loadScripts } from "./scripts.js";

/** @import { ImportReport } from "../services/shapes.js" */
/** @typedef {{ name: string, report?: ImportReport, error?: string }} Import With neither, it is under way. */

export const imports = signal(/** @type {Import[]} */ ([]));
export const importFormats = archive.formats;

export function forgetImports() {
  imports.value = imports.value.filter(({ report, error }) => !report && !error);
}

/** @param {File[]} files */
export async function importFiles(files) {
  const waiting = files.map(({ name }) => ({ name }));
  imports.value = [...waiting, ...imports.value];
  for (const [index, file] of files.entries()) {
    const outcome = await archive.import(file).then(
      (report) => ({ report }),
      (error) => ({ error: explain(error) }),
    );
    imports.value = imports.value.map((entry) => (entry === waiting[index] ? { ...entry, ...outcome } : entry));
    if ("report" in outcome && outcome.report.presets.length) await refreshPresets();
    if ("report" in outcome && outcome.report.scripts.length) await loadScripts().then(() => libraryRevision.value++);
  }
}
