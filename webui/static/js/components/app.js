import { html } from "htm/preact";
import { thread } from "../stores/live.js";
import { routedProject } from "../stores/projects.js";
import { route } from "../stores/route.js";
import { isAdministrator } from "../stores/session.js";
import { focusWriting, narrow, sheet, sidebarOpen, toggleSidebar } from "../stores/view.js";
import { Conversation } from "./chat/conversation.js";
import { MemoryPanel } from "./memory/panel.js";
import { AboutPage } from "./pages/about.js";
import { ArchivePage } from "./pages/archive.js";
import { ModelsPage } from "./pages/models.js";
import { StatusPage } from "./pages/status.js";
import { TrashPage } from "./pages/trash.js";
import { AccountPage } from "./people/account.js";
import { ResetNotice } from "./people/password-resets.js";
import { PeoplePage } from "./people/people.js";
import { Share } from "./people/share.js";
import { NewProject } from "./projects/moving.js";
import { ProjectPage } from "./projects/project.js";
import { Appearance } from "./sheets/appearance.js";
import { Search } from "./sheets/search.js";
import { Shortcuts } from "./sheets/shortcuts.js";
import { Transfer } from "./sheets/transfer.js";
import { Sidebar } from "./sidebar/sidebar.js";
import { ItemEditor } from "./story/editor.js";
import { LibraryPage } from "./story/library.js";
import { PromptView } from "./story/prompt-view.js";
import { ToolsPage } from "./tools/servers.js";
import { Modal } from "./ui/dialog.js";
import { Notices } from "./ui/notices.js";
import { VoiceSettings } from "./voice/settings.js";

const PAGES = new Map([
  ["/about", AboutPage],
  ["/account", AccountPage],
  ["/archive", ArchivePage],
  ["/people", PeoplePage],
  ["/characters", LibraryPage],
  ["/personas", LibraryPage],
  ["/lorebooks", LibraryPage],
  ["/models", ModelsPage],
  ["/projects", ProjectPage],
  ["/status", StatusPage],
  ["/tools", ToolsPage],
  ["/trash", TrashPage],
]);

const SHEETS = {
  appearance: Appearance,
  search: Search,
  project: NewProject,
  share: Share,
  shortcuts: Shortcuts,
  transfer: Transfer,
  prompt: PromptView,
  voice: VoiceSettings,
  memory: MemoryPanel,
};

export function App() {
  const { path } = route.value;
  const Page =
    path === "/models" && !isAdministrator.value ? StatusPage : PAGES.get(routedProject.value ? "/projects" : path);
  const drawer = html`<${Modal} label="Sidebar" class="drawer" onClose=${toggleSidebar}><${Sidebar} /><//>`;
  return html`
    ${!Page && html`<button class="skip button" onClick=${focusWriting}>Skip to the text box</button>`}
    ${sidebarOpen.value && (narrow.value ? drawer : html`<${Sidebar} />`)}
    ${Page ? html`<${Page} />` : html`<${Conversation} key=${thread.value} thread=${thread.value} />`}
    ${sheet.value && html`<${SHEETS[sheet.value]} thread=${thread.value} />`}
    <${ItemEditor} />
    <${ResetNotice} />
    <${Notices} />
  `;
}
