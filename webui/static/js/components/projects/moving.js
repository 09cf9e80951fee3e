// The ways to put conversations in a project: dragging them, or choosing from a list.

import { html } from "htm/preact";
import { Folder, FolderMinus, FolderPlus } from "lucide";
import { useState } from "preact/hooks";
import { createProject, moveTo, projects } from "../../stores/projects.js";
import { navigate } from "../../stores/route.js";
import { closeSheet } from "../../stores/view.js";
import { AskName, Dialog } from "../ui/dialog.js";
import { useDropTarget } from "../ui/drop.js";
import { Icon } from "../ui/icon.js";

/** @import { Listing } from "../../services/shapes.js" */

const TYPE = "application/x-fireside-conversations";

/** @param {() => Listing[]} listings What a drag that begins on the element takes along. */
export const dragging = (listings) => ({
  onDragStart: (/** @type {DragEvent} */ event) => event.dataTransfer?.setData(TYPE, JSON.stringify(listings())),
});

/** @param {string | null} project Where conversations go that are dropped on the element with these handlers. */
export const useFiling = (project) => useDropTarget(TYPE, (data) => moveTo(JSON.parse(data.getData(TYPE)), project));

/** @param {{ listings: Listing[], onClose: () => void }} props */
export function MoveDialog({ listings, onClose }) {
  const [naming, setNaming] = useState(false);
  const move = (/** @type {string | null} */ project) => {
    onClose();
    moveTo(listings, project);
  };
  const make = (/** @type {string} */ name) => createProject(name).then((made) => made && moveTo(listings, made.id));
  if (naming || !projects.value.length) {
    return html`<${AskName} title="Move to a new project" name="" onSave=${make} onClose=${onClose} />`;
  }
  const elsewhere = projects.value.filter(({ id }) => listings.some(({ project }) => project !== id));
  return html`<${Dialog} title="Move to a project" onClose=${onClose}>
    <div>
      ${elsewhere.map(
        ({ id, name }) => html`<button key=${id} class="row" onClick=${() => move(id)}>
          <${Icon} of=${Folder} /><span class="clipped" dir="auto">${name}</span>
        </button>`,
      )}
      ${
        listings.some(({ project }) => project) &&
        html`<button class="row" onClick=${() => move(null)}><${Icon} of=${FolderMinus} />No project</button>`
      }
      <button class="row accented" onClick=${() => setNaming(true)}><${Icon} of=${FolderPlus} />New project</button>
    </div>
    ${
      listings.some(({ shared, access }) => shared && access === "own") &&
      html`<p class="hint">Those who share a conversation can read its project’s documents.</p>`
    }
  <//>`;
}

export function NewProject() {
  const make = (/** @type {string} */ name) =>
    createProject(name).then((made) => made && navigate(`/projects/${made.id}`));
  return html`<${AskName} title="New project" name="" onSave=${make} onClose=${closeSheet} />`;
}
