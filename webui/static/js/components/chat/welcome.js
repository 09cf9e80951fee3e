import { html } from "htm/preact";
import { unfiled } from "../../stores/listings.js";
import { projectName, projects } from "../../stores/projects.js";
import { playStarter } from "../../stores/scene.js";
import { isManaged, session } from "../../stores/session.js";
import { focusWriting, showSheet } from "../../stores/view.js";
import { Flame } from "../ui/icon.js";

/** @import { Thread } from "../../stores/thread.js" */

const STARTERS = [
  ["Tell a story", "Tell me a short story about a lighthouse keeper who gets an unexpected visitor."],
  ["Explain something", "Explain why a fire crackles, in simple words."],
  ["Write some code", "Write a Python function that counts the words in a text file."],
  ["Plan a meal", "Suggest a simple supper for a cold evening, with a shopping list."],
];

/** @param {{ thread: Thread }} props */
export function Welcome({ thread }) {
  const { draft } = thread;
  const start = (/** @type {string} */ content) => {
    draft.edit({ content });
    focusWriting();
  };
  return html`<div class="empty welcome">
    <${Flame} lit />
    <h2>Pull up a chair</h2>
    <p>${session.value.shared ? "A conversation is yours alone until you share it." : "The model runs on this computer, and what you say stays here."}</p>
    <div class="starters" inert=${draft.current.value.content !== ""}>
      ${STARTERS.map(([name, text]) => html`<button class="button" onClick=${() => start(text)}>${name}</button>`)}
      ${!isManaged.value && html`<button class="button" onClick=${playStarter}>Play a scene</button>`}
    </div>
    ${
      unfiled.shown.value?.length === 0 &&
      !projects.value.length &&
      !isManaged.value &&
      html`<p class="hint">Coming from another app?${" "}
        <button class="link" onClick=${() => showSheet("transfer")}>Bring your history</button></p>`
    }
  </div>`;
}

/** @param {{ project: string }} props */
export const ProjectWelcome = ({ project }) => html`<div class="empty welcome">
  <${Flame} lit />
  <h2 dir="auto">${projectName(project)}</h2>
  <p>The model has <a href="/projects/${project}">this project’s instructions and documents</a>.</p>
</div>`;
