import { html } from "htm/preact";
import { useState } from "preact/hooks";
import { bytes, count, shortName } from "../../rendering/format.js";
import { basisOf, expectedSpeed, placeOf } from "../../rendering/outlook.js";
import { previewRepository } from "../../stores/models.js";
import { Copyable } from "../people/credentials.js";
import { Dialog } from "../ui/dialog.js";
import { FactLine } from "../ui/facts.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { DiskWarning, GetButton } from "./downloads.js";

/** @import { FilePreview, RepositoryPreview } from "../../services/shapes.js" */

/** @param {{ model: string, onClose: () => void }} props */
export function RepositoryDialog({ model, onClose }) {
  const [tries, setTries] = useState(0);
  const { value, error } = useFetched(() => previewRepository(model), [model, tries]);
  return html`<${Dialog} title=${shortName(value?.repo ?? model)} wide onClose=${onClose}>
    ${value?.login_command && html`<${Gate} repo=${value.repo} command=${value.login_command} onRetry=${() => setTries(tries + 1)} />`}
    ${
      value
        ? html`<ul class="rows" aria-label="Files">
            ${value.files.map((file) => html`<${Row} key=${file.model} file=${file} preview=${value} onGet=${onClose} />`)}
          </ul>
          <p class="hint"><${PageLink} path=${value.repo}>Its page and licence<//>. ${basisOf(value.computer)}</p>`
        : html`<${Pending} error=${error} />`
    }
  <//>`;
}

/** @param {{ file: FilePreview, preview: RepositoryPreview, onGet: () => void }} props */
function Row({ file, preview, onGet }) {
  const { name, plan, problem, needs_bytes: needs } = file;
  const extras = file.companions.map((each) => (each.includes("mmproj") ? "pictures" : "drafting"));
  const beside = extras.length > 0 && `with ${extras.join(" and ")}`;
  const size = [file.bytes > 0 && bytes(file.bytes), beside].filter(Boolean).join(" "); // a mirror may list no sizes
  const outlook = plan
    ? [placeOf(plan), `${count(plan.context)}-token context`, expectedSpeed(file.tokens_per_second)]
    : [needs !== null && `needs about ${bytes(needs)}`];
  return html`<li class="local-model">
    <p title=${file.model}>
      <strong>${name}</strong>
      ${needs !== null && html`<span class="badge ${plan ? "good" : "bad"}">${plan ? "Fits" : "Too large"}</span>`}
      <${DiskWarning} of=${file} computer=${preview.computer} />
    </p>
    <p class="hint">${problem ?? html`<${FactLine} facts=${[size, ...outlook]} />`}</p>
    ${!problem && !preview.login_command && html`<div class="buttons"><${GetButton} of=${file} onGet=${onGet} /></div>`}
  </li>`;
}

/** @param {{ repo: string, command: string, onRetry: () => void }} props */
function Gate({ repo, command, onRetry }) {
  return html`<section class="card stack gate" aria-label="Gated model">
    <p>This model is gated: its publisher gives it only to Hugging Face accounts that have accepted its terms.</p>
    <ol>
      <li><${PageLink} path=${repo}>Accept the terms<//>. Some publishers take a while to approve.</li>
      <li><${PageLink} path="settings/tokens">Make a token<//> of the type “Read”.</li>
      <li>Run this on the computer that runs Fireside, and paste the token there.</li>
    </ol>
    <${Copyable} text=${command} label="Copy the command" />
    <div class="buttons"><button class="button" onClick=${onRetry}>Check again</button></div>
  </section>`;
}

/** @param {{ path: string, children: unknown }} props */
const PageLink = ({ path, children }) =>
  html`<a href="https://huggingface.co/${path}" target="_blank" rel="noreferrer">${children}</a>`;
