import {
  Activity,
  Boxes,
  Import,
  Keyboard,
  Monitor,
  Moon,
  NotebookPen,
  PanelLeft,
  Search,
  SquarePen,
  Sun,
  Trash2,
} from "/static/vendor/icons.js";
import { html } from "/static/vendor/preact.js";
import { newNotepad } from "../../stores/listings.js";
import { route } from "../../stores/route.js";
import { chooseTheme, showSheet, theme, toggleSidebar } from "../../stores/view.js";
import { Flame, Icon, IconButton } from "../ui/icon.js";
import { Menu } from "../ui/menu.js";
import { ConversationList } from "./list.js";

const THEMES = [
  { name: "light", label: "Light", icon: Sun },
  { name: "dark", label: "Dark", icon: Moon },
  { name: "system", label: "Follow the system", icon: Monitor },
];

export function Sidebar() {
  const themes = THEMES.map(({ name, ...item }) => ({ ...item, run: () => chooseTheme(name) }));
  return html`<nav class="sidebar" aria-label="Conversations and tools">
    <div class="brand">
      <${Flame} /><span>Fireside</span>
      <${IconButton} icon=${PanelLeft} label="Hide the sidebar" onClick=${toggleSidebar} />
    </div>
    <div class="sidebar-group">
      <a class="row accented" href="/"><${Icon} of=${SquarePen} />New chat</a>
      <button class="row" onClick=${newNotepad}><${Icon} of=${NotebookPen} />New notepad</button>
      <button class="row" onClick=${() => showSheet("search")}><${Icon} of=${Search} />Search</button>
    </div>
    <${ConversationList} />
    <div class="sidebar-foot">
      <${PageLink} path="/models" class="row"><${Icon} of=${Boxes} />Models<//>
      <div class="tools">
        <${PageLink} path="/status" class="icon-button" label="Status"><${Icon} of=${Activity} /><//>
        <${IconButton} icon=${Import} label="Import and export" onClick=${() => showSheet("transfer")} />
        <${PageLink} path="/trash" class="icon-button" label="Trash"><${Icon} of=${Trash2} /><//>
        <${IconButton} icon=${Keyboard} label="Keyboard shortcuts" onClick=${() => showSheet("shortcuts")} />
        <${Menu} label="Theme" icon=${THEMES.find(({ name }) => name === theme.value)?.icon} items=${themes} />
      </div>
    </div>
  </nav>`;
}

/** @param {{ path: string, class: string, label?: string, children: unknown }} props */
function PageLink({ path, class: look, label, children }) {
  const current = route.value.path === path ? "page" : undefined;
  return html`<a href=${path} class=${look} aria-label=${label} title=${label} aria-current=${current}>${children}</a>`;
}
