import { html } from "htm/preact";
import { ListTree } from "lucide";
import { bytes } from "../../rendering/format.js";
import { basisOf, expectedSpeed, PLACES } from "../../rendering/outlook.js";
import { endedDownloads, modelUse, recommendations } from "../../stores/models.js";
import { FactLine } from "../ui/facts.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { IconButton } from "../ui/icon.js";
import { Segments } from "../ui/segments.js";
import { DiskWarning, GetButton } from "./downloads.js";

const USES = { chat: "Chat", stories: "Stories", pictures: "Pictures" };

/** @param {{ onFiles: (model: string) => void }} props */
export function Recommended({ onFiles }) {
  const { value, error } = useFetched(recommendations, [endedDownloads.value]);
  if (!value) return html`<${Pending} error=${error} />`;
  const models = value.models[modelUse.value];
  return html`<${Segments} label="Recommended for this computer" names=${USES} of=${modelUse} />
    ${
      models.length
        ? html`<ul class="rows card" aria-label="Recommended models">
          ${models.map(
            (each) => html`<li key=${each.model} class="local-model">
              <p title=${each.model}><strong>${each.name}</strong><${DiskWarning} of=${each} computer=${value.computer} /></p>
              <p class="hint"><${FactLine} facts=${[bytes(each.bytes), PLACES[each.place], expectedSpeed(each.tokens_per_second)]} /></p>
              <div class="buttons">
                <${IconButton} icon=${ListTree} label="Files of ${each.name}" onClick=${() => onFiles(each.model)} />
                <${GetButton} of=${each} />
              </div>
            </li>`,
          )}
        </ul>`
        : html`<p class="muted">None fits in the memory that is free. Close other programs, or search for a smaller model.</p>`
    }
    <p class="hint">${basisOf(value.computer)}</p>`;
}
