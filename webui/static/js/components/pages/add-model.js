import { html } from "htm/preact";
import { useState } from "preact/hooks";
import { plural, shortName } from "../../rendering/format.js";
import { downloadModel, loadModel, searchHub } from "../../stores/models.js";
import { FactLine } from "../ui/facts.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { withValue } from "../ui/fields.js";
import { Downloads } from "./downloads.js";
import { Recommended } from "./recommended.js";
import { RepositoryDialog } from "./repository.js";

/** @import { HubResult } from "../../services/shapes.js" */

const LOOKS_LOCAL = /^([/\\~.]|[A-Za-z]:[/\\]|ollama:)/;
const LOOKS_LIKE_ID = /^\S+\/\S+$/;
/** @type {Record<string, string>} */
const FORMATS = { gguf: "GGUF", safetensors: "Safetensors" };

export function AddModel() {
  const [typed, setTyped] = useState("");
  const [search, setSearch] = useState(/** @type {{ words: string, at: number } | null} */ (null));
  const [opened, setOpened] = useState("");
  const name = typed.trim();
  const action = LOOKS_LOCAL.test(name) ? "Load" : LOOKS_LIKE_ID.test(name) ? "Download" : "Search";
  const onSubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    if (action === "Search") setSearch({ words: name, at: event.timeStamp });
    else (action === "Load" ? loadModel : downloadModel)(name);
  };
  const onInput = withValue((text) => {
    setTyped(text);
    if (!text) setSearch(null);
  });
  return html`<form class="field" onSubmit=${onSubmit}>
      <div class="field-head">
        <input class="input grows" aria-label="Search words, Hugging Face id or path" aria-describedby="download-hint"
          required pattern=".*\\S.*" placeholder="Search Hugging Face" autocapitalize="off" spellcheck=${false}
          value=${typed} onInput=${onInput} />
        ${action === "Download" && html`<button type="button" class="button" onClick=${() => setOpened(name)}>Files</button>`}
        <button class="button primary">${action}</button>
      </div>
      <p id="download-hint" class="hint">
        Or give an id or address there, such as owner/name:Q4_K_M, or the path of a folder or a GGUF file.
      </p>
    </form>
    <${Downloads} />
    ${search ? html`<${Results} key=${search.at} words=${search.words} onFiles=${setOpened} />` : html`<${Recommended} onFiles=${setOpened} />`}
    ${opened && html`<${RepositoryDialog} model=${opened} onClose=${() => setOpened("")} />`}`;
}

/** @param {{ words: string, onFiles: (model: string) => void }} props */
function Results({ words, onFiles }) {
  const { value: found, error } = useFetched(() => searchHub(words), [words]);
  if (!found) return html`<${Pending} error=${error} />`;
  if (!found.length)
    return html`<p class="muted" role="status">No model on Hugging Face has “${words}” in its name.</p>`;
  return html`<ul class="rows card" aria-label="Search results">
    ${found.map((result) => html`<${Result} key=${result.model} result=${result} onFiles=${onFiles} />`)}
  </ul>`;
}

/** @param {{ result: HubResult, onFiles: (model: string) => void }} props */
function Result({ result: { model, format, downloads, gated, runs }, onFiles }) {
  const facts = [model.split("/")[0], !!format && FORMATS[format], `${plural(downloads, "download")} a month`];
  return html`<li class="local-model">
    <p>
      <strong>${shortName(model)}</strong>
      ${gated && html`<span class="badge">Gated</span>`}
      ${!runs && html`<span class="badge bad">May not run</span>`}
    </p>
    <p class="hint"><${FactLine} facts=${facts} /></p>
    <div class="buttons"><button class="button" aria-label="Files of ${model}" onClick=${() => onFiles(model)}>Files</button></div>
  </li>`;
}
