import { html } from "htm/preact";
import { PanelLeft, WifiOff } from "lucide";
import { useEffect } from "preact/hooks";
import { online } from "../stores/live.js";
import { narrow, sidebarOpen, toggleSidebar } from "../stores/view.js";
import { Icon, IconButton } from "./ui/icon.js";

/** @param {{ title: string, subtitle?: unknown, children?: unknown }} props */
export function TopBar({ title, subtitle, children }) {
  useEffect(() => {
    document.title = `${title} · Fireside`;
  }, [title]);
  const sidebarShown = sidebarOpen.value && !narrow.value;
  return html`
    <div class="top-bar">
      ${!sidebarShown && html`<${IconButton} icon=${PanelLeft} label="Show the sidebar" onClick=${toggleSidebar} />`}
      <div class="titles"><h1 class="clipped" dir="auto">${title}</h1>${subtitle}</div>
      ${children}
    </div>
    <div role="status">
      ${
        online.value === false &&
        html`<p class="offline"><${Icon} of=${WifiOff} />Not connected. Trying again; what you type is kept.</p>`
      }
    </div>
  `;
}
