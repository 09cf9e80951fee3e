import { html } from "htm/preact";
import { X } from "lucide";
import { useLayoutEffect, useRef } from "preact/hooks";
import { roomForPanel } from "../stores/view.js";
import { Modal } from "./ui/dialog.js";
import { Pending } from "./ui/fetched.js";
import { IconButton } from "./ui/icon.js";

/** @import { Thread } from "../stores/thread.js" */

/**
 * Beside a conversation, or over it where there is no room. It waits for the conversation, because a change
 * made to the defaults would be saved in place of all that it has.
 * @param {{ thread: Thread, title: string, onClose: () => void, children: unknown }} props
 */
export function SidePanel({ thread, title, onClose, children }) {
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    const [aside, opener] = [element.current, /** @type {HTMLElement} */ (document.activeElement)];
    return () => {
      if (aside?.contains(document.activeElement)) opener.focus(); // or the keyboard would have no place
    };
  }, []);
  const panel = html`<aside ref=${element} class="side-panel" aria-label=${title}>
    <div class="sheet-head">
      <h2>${title}</h2><${IconButton} icon=${X} label="Close the ${title.toLowerCase()}" onClick=${onClose} />
    </div>
    <div class="side-panel-body">${thread.known.value ? children : html`<${Pending} />`}</div>
  </aside>`;
  if (roomForPanel.value) return panel;
  return html`<${Modal} label=${title} class="drawer from-right" onClose=${onClose}>${panel}<//>`;
}
