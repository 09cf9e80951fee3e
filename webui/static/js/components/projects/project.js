import { html } from "htm/preact";
import { Pencil, SquarePen, Trash2 } from "lucide";
import { useEffect, useMemo } from "preact/hooks";
import { choices } from "../../stores/chosen-model.js";
import { attempt } from "../../stores/notices.js";
import { OpenProject } from "../../stores/open-project.js";
import { changes } from "../../stores/people.js";
import { deleteProject, newChatIn, renameProject, routedProject } from "../../stores/projects.js";
import { isManaged } from "../../stores/session.js";
import { BackupNote } from "../pages/backup-note.js";
import { Page } from "../pages/page.js";
import { SettingsPanel } from "../settings/panel.js";
import { ConversationList, useListings } from "../sidebar/list.js";
import { AskName, Confirm } from "../ui/dialog.js";
import { Pending } from "../ui/fetched.js";
import { Choice, Fold, TextField } from "../ui/fields.js";
import { Icon } from "../ui/icon.js";
import { Menu } from "../ui/menu.js";
import { Problem } from "../ui/notices.js";
import { ProjectDocuments } from "./documents.js";

export function ProjectPage() {
  const id = routedProject.value ?? "";
  const project = useMemo(() => new OpenProject(id), [id]);
  useEffect(() => void project.load(), [project, changes.value]);
  const list = useListings({ project: id, archived: false });
  const current = project.current.value;
  if (!current) return html`<${Page} title="Project"><${Pending} error=${project.problem.value} /><//>`;

  const begin = () => attempt(() => project.changes.flush().then(() => newChatIn(id)));
  const renaming = html`<${AskName} title="Rename" name=${current.name}
    onSave=${(/** @type {string} */ name) => renameProject(id, name)} />`;
  const deleting = html`<${Confirm} title="Delete “${current.name}”?" action="Delete" onConfirm=${() => deleteProject(id)}>
    Its conversations stay. Its instructions and documents will be gone, and this cannot be undone. <${BackupNote} />
  <//>`;
  const items = [
    { label: "Rename", icon: Pencil, opens: renaming },
    { label: "Delete the project", icon: Trash2, danger: true, opens: deleting },
  ];
  const tools = html`
    <button class="button primary" onClick=${begin}><${Icon} of=${SquarePen} />New chat</button>
    <${Menu} label="Project options" items=${items} />
  `;
  return html`<${Page} title=${current.name} tools=${tools}>
    <${Problem}>${project.problem.value}<//>
    <div class="card stack">
      ${
        !isManaged.value &&
        html`<${TextField} label="Instructions" rows=${3} placeholder="We are planning a vegetable garden on clay…"
          hint="Every chat in this project is told this first." value=${current.instructions}
          onChange=${(/** @type {string} */ instructions) => project.changes.add({ instructions })} />`
      }
      <${ProjectDocuments} project=${project} />
      ${!isManaged.value && html`<${Fold} title="Settings for new chats"><${ProjectSettings} project=${project} /><//>`}
    </div>
    <div class="listings">
      <${ConversationList} list=${list} empty="No conversations yet. Begin one, or move some here from their menus." />
    </div>
  <//>`;
}

/** @param {{ project: OpenProject }} props */
function ProjectSettings({ project: { settings, model } }) {
  const names = [[null, "The current one"], ...choices.value.map(({ name }) => [name, name])];
  return html`
    ${
      choices.value.length > 1 &&
      html`<${Choice} label="Model" hint="The one that answers." choices=${names} value=${settings.current.value.model}
        onChange=${(/** @type {string | null} */ name) => settings.change({ model: name })} />`
    }
    <${SettingsPanel} settings=${settings} model=${model.value} isChat reach="each chat that begins in this project" />
  `;
}
