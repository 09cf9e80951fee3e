import { html } from "htm/preact";
import {
  Activity,
  Archive,
  Boxes,
  CircleUser,
  Drama,
  FolderPlus,
  Import,
  Keyboard,
  NotebookPen,
  PanelLeft,
  Search,
  Smile,
  SquarePen,
  SunMoon,
  Trash2,
  Users,
  Wrench,
} from "lucide";
import { newNotepad } from "../../stores/listings.js";
import { navigate, route } from "../../stores/route.js";
import { isAdministrator, isManaged, session } from "../../stores/session.js";
import { showSheet, toggleSidebar } from "../../stores/view.js";
import { Flame, Icon, IconButton } from "../ui/icon.js";
import { Menu } from "../ui/menu.js";
import { Places } from "./places.js";

const tools = () => [
  { label: "New project", icon: FolderPlus, run: () => showSheet("project") },
  { label: "About you", icon: Smile, run: () => navigate("/about") },
  { label: isManaged.value ? "Account" : "Account and API keys", icon: CircleUser, run: () => navigate("/account") },
  !isManaged.value && { label: "Tool servers", icon: Wrench, run: () => navigate("/tools") },
  { label: isManaged.value ? "Export" : "Import and export", icon: Import, run: () => showSheet("transfer") },
  { label: "Archive", icon: Archive, run: () => navigate("/archive") },
  { label: "Trash", icon: Trash2, run: () => navigate("/trash") },
  { label: "Appearance", icon: SunMoon, run: () => showSheet("appearance") },
  { label: "Keyboard shortcuts", icon: Keyboard, run: () => showSheet("shortcuts") },
];

export function Sidebar() {
  const current = (/** @type {string} */ path) => (route.value.path === path ? "page" : undefined);
  return html`<nav class="sidebar" aria-label="Conversations and tools">
    <div class="brand">
      <${Flame} /><span>Fireside</span>
      <${IconButton} icon=${PanelLeft} label="Hide the sidebar" onClick=${toggleSidebar} />
    </div>
    <div class="sidebar-group">
      <a class="row accented" href="/"><${Icon} of=${SquarePen} />New chat</a>
      ${!isManaged.value && html`<button class="row" onClick=${newNotepad}><${Icon} of=${NotebookPen} />New notepad</button>`}
      <a class="row" href="/characters" aria-current=${current("/characters")}><${Icon} of=${Drama} />Characters</a>
      <button class="row" onClick=${() => showSheet("search")}><${Icon} of=${Search} />Search</button>
    </div>
    <${Places} />
    ${
      session.value.shared &&
      html`<div class="sidebar-group">
        ${isAdministrator.value && html`<a class="row" href="/people" aria-current=${current("/people")}><${Icon} of=${Users} />People</a>`}
        <a class="row" href="/account" aria-current=${current("/account")}>
          <${Icon} of=${CircleUser} /><span class="clipped" dir="auto">${session.value.person?.name}</span>
        </a>
      </div>`
    }
    <div class="sidebar-foot">
      ${isAdministrator.value && html`<a class="row" href="/models" aria-current=${current("/models")}><${Icon} of=${Boxes} />Models</a>`}
      <a class="row" href="/status" aria-current=${current("/status")}><${Icon} of=${Activity} />Status</a>
      <${Menu} label="Tools" items=${tools()} />
    </div>
  </nav>`;
}
