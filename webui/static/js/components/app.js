import { html } from "/static/vendor/preact.js";
import { thread } from "../stores/live.js";
import { route } from "../stores/route.js";
import { focusWriting, narrow, sheet, sidebarOpen, toggleSidebar } from "../stores/view.js";
import { Conversation } from "./chat/conversation.js";
import { Search } from "./sheets/search.js";
import { Sidebar } from "./sidebar/sidebar.js";
import { Modal } from "./ui/dialog.js";
import { lazy } from "./ui/fetched.js";
import { Notices } from "./ui/notices.js";

const Library = lazy(() => import("./story/library.js"), "LibraryPage");
const PAGES = new Map([
  ["/account", lazy(() => import("./people/account.js"), "AccountPage")],
  ["/people", lazy(() => import("./people/people.js"), "PeoplePage")],
  ["/characters", Library],
  ["/personas", Library],
  ["/lorebooks", Library],
  ["/models", lazy(() => import("./pages/models.js"), "ModelsPage")],
  ["/status", lazy(() => import("./pages/status.js"), "StatusPage")],
  ["/trash", lazy(() => import("./pages/trash.js"), "TrashPage")],
]);

const SHEETS = {
  search: Search,
  share: lazy(() => import("./people/share.js"), "Share"),
  shortcuts: lazy(() => import("./sheets/shortcuts.js"), "Shortcuts"),
  transfer: lazy(() => import("./sheets/transfer.js"), "Transfer"),
  prompt: lazy(() => import("./sheets/memory.js"), "Prompt"),
  summary: lazy(() => import("./sheets/memory.js"), "Summary"),
};

export function App() {
  const Page = PAGES.get(route.value.path);
  const drawer = html`<${Modal} label="Sidebar" class="drawer" onClose=${toggleSidebar}><${Sidebar} /><//>`;
  return html`
    ${!Page && html`<button class="skip button" onClick=${focusWriting}>Skip to the text box</button>`}
    ${sidebarOpen.value && (narrow.value ? drawer : html`<${Sidebar} />`)}
    ${Page ? html`<${Page} />` : html`<${Conversation} key=${thread.value} thread=${thread.value} />`}
    ${sheet.value && html`<${SHEETS[sheet.value]} thread=${thread.value} />`}
    <${Notices} />
  `;
}
