import { html } from "htm/preact";
import { BookOpen, Download, Drama, ScrollText, SlidersHorizontal, Sparkles, Volume2 } from "lucide";
import { EXPORT_FORMATS, exportAs, restore, setArchived, titleOf } from "../../stores/listings.js";
import { reopen } from "../../stores/live.js";
import {
  narrow,
  probabilitiesShown,
  showSheet,
  sidePanel,
  toggleProbabilities,
  toggleScene,
  toggleSettings,
} from "../../stores/view.js";
import { ConversationMenu } from "../conversation-menu.js";
import { NotepadView } from "../pages/notepad.js";
import { RoomButton } from "../people/room.js";
import { SettingsPanel } from "../settings/panel.js";
import { SidePanel } from "../side-panel.js";
import { ScenePanel } from "../story/scene-panel.js";
import { Stage } from "../story/stage.js";
import { TopBar } from "../top-bar.js";
import { IconButton } from "../ui/icon.js";
import { Chat } from "./chat.js";
import { ModelMenu } from "./model-menu.js";
import { BeginTemporary, EndTemporary, TemporaryEnded } from "./temporary.js";

/** @import { Thread } from "../../stores/thread.js" */

/**
 * The frame around a chat or a notepad.
 * @param {{ thread: Thread }} props
 */
export function Conversation({ thread }) {
  const conversation = thread.tree.conversation.value;
  const isChat = conversation?.kind !== "notepad";
  const isMine = thread.tree.access.value === "own";
  const hasScene = isChat && (isMine || (thread.scene.exists.value && thread.tree.access.value === "play"));
  // On a phone the rarer buttons give way to the title, as soon as there is a menu to hold them.
  const tight = narrow.value && !!conversation;
  const sceneInBar = hasScene && (!tight || thread.scene.exists.value);
  const extra = [
    hasScene && !sceneInBar && { label: "Scene", icon: Drama, run: toggleScene },
    isChat &&
      tight && {
        label: `${probabilitiesShown.value ? "Hide" : "Show"} token probabilities`,
        icon: Sparkles,
        run: toggleProbabilities,
      },
    isChat && { label: "Memory", icon: BookOpen, run: () => showSheet("memory") },
    isChat && isMine && { label: "Show the exact prompt", icon: ScrollText, run: () => showSheet("prompt") },
    isChat && { label: "Voice", icon: Volume2, run: () => showSheet("voice") },
    ...formatsFor(thread).map(({ format, name }) => ({
      label: `Export as ${name}`,
      icon: Download,
      run: () => exportAs(format, thread.id),
    })),
  ];
  const title = thread.known.value ? titleOf(conversation ?? { title: "", kind: "chat" }) : "Conversation";

  return html`
    <main class="main">
      <${TopBar} title=${title} subtitle=${html`<${ModelMenu} thread=${thread} />`}>
        <${thread.isTemporary ? EndTemporary : RoomButton} thread=${thread} />
        ${!thread.stored.value && html`<${BeginTemporary} />`}
        ${sceneInBar && html`<${IconButton} icon=${Drama} label="Scene" aria-expanded=${sidePanel.value === "scene"} onClick=${toggleScene} />`}
        ${
          isChat &&
          !tight &&
          html`<${IconButton} icon=${Sparkles} label="Token probabilities"
            aria-pressed=${probabilitiesShown.value} onClick=${toggleProbabilities} />`
        }
        ${
          isMine &&
          html`<${IconButton} icon=${SlidersHorizontal} label="Settings" aria-expanded=${sidePanel.value === "settings"}
          onClick=${toggleSettings} />`
        }
        ${conversation && html`<${ConversationMenu} listing=${conversation} label="Conversation options" extra=${extra} />`}
      <//>
      ${
        conversation?.trashed &&
        html`<p class="offline">This conversation is in the trash.
          <button class="link" onClick=${() => restore(thread.id)}>Restore</button></p>`
      }
      ${
        conversation?.archived &&
        !conversation.trashed &&
        html`<p class="offline">This conversation is in the archive.
          <button class="link" onClick=${() => setArchived([conversation], false)}>Unarchive</button></p>`
      }
      <${Body} thread=${thread} />
    </main>
    ${
      sidePanel.value === "settings" &&
      isMine &&
      html`<${SidePanel} thread=${thread} title="Settings" onClose=${toggleSettings}>
        <${SettingsPanel} settings=${thread.settings} model=${thread.model.status.value} isChat=${isChat} />
      <//>`
    }
    ${
      sidePanel.value === "scene" &&
      hasScene &&
      html`<${SidePanel} thread=${thread} title="Scene" onClose=${toggleScene}><${ScenePanel} thread=${thread} /><//>`
    }
  `;
}

/** @param {Thread} thread A scene's Markdown is its story. */
function formatsFor({ tree, scene }) {
  const [json, markdown, sillytavern, epub] = EXPORT_FORMATS;
  if (tree.conversation.value?.kind === "notepad") return [json, markdown];
  if (!scene.current.value.cast.length) return [json, markdown, sillytavern];
  return [json, { ...markdown, format: "story" }, sillytavern, epub];
}

/** @param {{ thread: Thread }} props */
function Body({ thread }) {
  if (thread.failure.value && thread.isTemporary) return html`<${TemporaryEnded} />`;
  if (thread.failure.value) {
    return html`<div class="empty">
      <h2>This conversation could not be opened</h2>
      <p role="alert">${thread.failure.value}</p>
      <div class="buttons">
        <button class="button" onClick=${reopen}>Try again</button>
        <a class="button primary" href="/">New chat</a>
      </div>
    </div>`;
  }
  if (thread.tree.conversation.value?.kind === "notepad") return html`<${NotepadView} thread=${thread} />`;
  return html`<${Stage} thread=${thread}><${Chat} thread=${thread} /><//>`;
}
