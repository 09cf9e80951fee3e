import { signal } from "@preact/signals";
import { downloadZip } from "client-zip";
import { archive } from "../services/api.js";
import { libraryRevision } from "./library.js";
import { explain } from "./notices.js";
import { refreshPresets } from "./presets.js";
import { loadScripts } from "./scripts.js";

/** @import { Report } from "../services/shapes.js" */
/** @typedef {{ name: string, report?: Report, error?: string }} Import With neither, it is under way. */

export const imports = signal(/** @type {Import[]} */ ([]));
export const importFormats = archive.formats;

export function forgetImports() {
  imports.value = imports.value.filter(({ report, error }) => !report && !error);
}

/** @param {File[]} files */
export const importFiles = (files) => importEach(files.map((file) => [file.name, async () => file]));

/** @param {File[]} files All those of a folder. Only the ones that the server asks for are read, and sent as a ZIP. */
export async function importFolder(files) {
  if (!files.length) return;
  const [name] = files[0].webkitRelativePath.split("/");
  const byPath = new Map(files.map((file) => [file.webkitRelativePath.slice(name.length + 1), file]));
  const zip = async () => {
    const paths = [...byPath.keys()].filter((path) => !/(^|\/)(node_modules|\.[^/]+)\//.test(path));
    const chosen = await archive.select(name, paths);
    const entries = chosen.map((path) => ({ name: path, input: /** @type {File} */ (byPath.get(path)) }));
    return new File([await downloadZip(entries).blob()], name);
  };
  await importEach([[name, zip]]);
}

/** @param {[name: string, prepare: () => Promise<File>][]} files */
async function importEach(files) {
  const waiting = files.map(([name]) => ({ name }));
  imports.value = [...waiting, ...imports.value];
  for (const [index, [, prepare]] of files.entries()) {
    /** @type {Omit<Import, "name">} */
    const outcome = await prepare()
      .then(archive.import)
      .then(
        (report) => ({ report }),
        (error) => ({ error: explain(error) }),
      );
    imports.value = imports.value.map((entry) => (entry === waiting[index] ? { ...entry, ...outcome } : entry));
    if (outcome.report?.presets.length) await refreshPresets();
    if (outcome.report?.scripts.length) await loadScripts().then(() => libraryRevision.value++);
  }
}
