// The sidebar's middle: the projects, and below them the conversations that are in none.

import { html } from "htm/preact";
import { Folder, FolderOpen, Plus } from "lucide";
import { useState } from "preact/hooks";
import { unfiled } from "../../stores/listings.js";
import { thread } from "../../stores/live.js";
import { projects, routedProject } from "../../stores/projects.js";
import { showSheet } from "../../stores/view.js";
import { useFiling } from "../projects/moving.js";
import { Icon, IconButton } from "../ui/icon.js";
import { ConversationList, useListings } from "./list.js";

/** @import { ProjectListing } from "../../services/shapes.js" */

const FEW = 6;

export function Places() {
  const { over, handlers } = useFiling(null);
  const hasProjects = projects.value.length > 0;
  return html`<div class="listings">
    ${hasProjects && html`<${Projects} />`}
    <div class=${over ? "unfiled over" : "unfiled"} ...${handlers}>
      <${ConversationList} list=${unfiled} empty=${hasProjects ? "" : "Your conversations will gather here."} />
    </div>
  </div>`;
}

function Projects() {
  const [showsAll, setShowsAll] = useState(false);
  const open = thread.value.tree.conversation.value?.project;
  const shown = projects.value.filter(
    ({ id }, index) => showsAll || index < FEW || id === (open ?? routedProject.value),
  );
  return html`
    <div class="group-head">
      <h2>Projects</h2><${IconButton} icon=${Plus} label="New project" onClick=${() => showSheet("project")} />
    </div>
    <ul aria-label="Projects">
      ${shown.map((each) => html`<${ProjectRow} key=${each.id} project=${each} isOpen=${each.id === open} />`)}
    </ul>
    ${
      projects.value.length > FEW &&
      html`<button class="row muted" onClick=${() => setShowsAll(!showsAll)}>
        ${showsAll ? "Fewer projects" : `All ${projects.value.length} projects`}
      </button>`
    }
  `;
}

/** @param {{ project: ProjectListing, isOpen: boolean }} props It is open while one of its conversations is. */
function ProjectRow({ project: { id, name }, isOpen }) {
  const { over, handlers } = useFiling(id);
  return html`<li class=${over ? "over" : undefined} ...${handlers}>
    <a class="row" href="/projects/${id}" aria-current=${routedProject.value === id ? "page" : undefined}>
      <${Icon} of=${isOpen ? FolderOpen : Folder} /><span class="clipped" dir="auto">${name}</span>
    </a>
    ${isOpen && html`<${Latest} project=${id} name=${name} />`}
  </li>`;
}

/** @param {{ project: string, name: string }} props */
function Latest({ project, name }) {
  const list = useListings({ project, archived: false }, FEW);
  return html`<div class="nested"><${ConversationList} list=${list} label="In ${name}" /></div>`;
}
