import { html } from "htm/preact";
import { Upload } from "lucide";
import { useState } from "preact/hooks";
import { plural } from "../../rendering/format.js";
import { pickFiles } from "../../services/files.js";
import { offerOf } from "../../stores/house.js";
import { isManaged } from "../../stores/session.js";
import { Attachments } from "../chat/attachments.js";
import { BackupNote } from "../pages/backup-note.js";
import { HouseBadge, HouseLinks, HouseMenu } from "../people/house.js";
import { Confirm } from "../ui/dialog.js";
import { useDrop } from "../ui/drop.js";
import { Fold } from "../ui/fields.js";
import { Icon } from "../ui/icon.js";
import { Bar } from "../ui/progress.js";

/** @import { Attachment } from "../../services/shapes.js" */
/** @import { OpenProject } from "../../stores/open-project.js" */

/** @param {{ project: OpenProject }} props */
export function ProjectDocuments({ project }) {
  const [removing, setRemoving] = useState(/** @type {Attachment | null} */ (null));
  const { over, handlers } = useDrop((files) => project.add(files));
  const own = project.collections.value.find(({ id }) => id === project.id);
  const thing = { kind: "collection", id: project.id };
  const drawn = project.current.value?.collections ?? [];
  const others = project.collections.value.filter(
    (each) => each !== own && (each.documents.length || drawn.includes(each.id)),
  );
  return html`<div class=${over ? "project-documents over" : "project-documents"} role="group" aria-label="Documents" ...${handlers}>
    <div class="field-head">
      <strong>Documents</strong>
      <button class="button" onClick=${async () => project.add(await pickFiles())}><${Icon} of=${Upload} />Add files</button>
    </div>
    <${Attachments} list=${own?.documents ?? []} ready="Ready" onRemove=${setRemoving} />
    ${project.arriving.value > 0 && html`<${Bar} label="Reading the files" done=${0} total=${0} />`}
    <p class="hint">The model gets${!isManaged.value && " them whole if they fit, and otherwise"} the passages that bear on each question.
      ${(!!own?.documents.length || offerOf(thing)) && html`<${HouseLinks} thing=${thing} />`}</p>
    ${
      others.length > 0 &&
      html`<${Fold} title=${drawn.length ? `Other documents (${drawn.length})` : "Other documents"}>
        <div>${others.map(
          ({ id, name, documents }) => html`<div key=${id} class="beside">
            <label class="row grows">
              <input type="checkbox" checked=${drawn.includes(id)} onChange=${() => project.toggle(id)} />
              <span class="clipped" dir="auto">${name}</span><span class="hint nowrap">${plural(documents.length, "file")}</span>
              <${HouseBadge} thing=${{ kind: "collection", id }} />
            </label>
            <${HouseMenu} name=${name} thing=${{ kind: "collection", id }} />
          </div>`,
        )}</div>
      <//>`
    }
    ${
      removing &&
      html`<${Confirm} title="Remove ${removing.name}?" action="Remove" onConfirm=${() => project.remove(removing)}
        onClose=${() => setRemoving(null)}>This cannot be undone. <${BackupNote} /><//>`
    }
  </div>`;
}
