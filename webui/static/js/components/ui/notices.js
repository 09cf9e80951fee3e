import { html } from "htm/preact";
import { CircleAlert, X } from "lucide";
import { withoutFlags } from "../../rendering/options.js";
import { dismiss, notices } from "../../stores/notices.js";
import { Icon, IconButton } from "./icon.js";

export function Notices() {
  return html`<div class="notices" aria-live="polite">
    ${notices.value.map((notice) => {
      const undo = () => {
        dismiss(notice);
        notice.undo?.();
      };
      return html`<div key=${notice.text} class="notice" role=${notice.error ? "alert" : undefined}>
        ${notice.error && html`<${Icon} of=${CircleAlert} />`}
        <p>${notice.error ? withoutFlags(notice.text) : notice.text}</p>
        ${notice.undo && html`<button class="undo" onClick=${undo}>Undo</button>`}
        <${IconButton} icon=${X} label="Dismiss" onClick=${() => dismiss(notice)} />
      </div>`;
    })}
  </div>`;
}

/** @param {{ children: unknown, onDismiss?: () => unknown }} props */
export function Problem({ children, onDismiss }) {
  if (!children) return null;
  return html`<p class="problem" role="alert">
    <${Icon} of=${CircleAlert} /><span class="grows">${typeof children === "string" ? withoutFlags(children) : children}</span>
    ${onDismiss && html`<${IconButton} icon=${X} label="Dismiss the error" onClick=${onDismiss} />`}
  </p>`;
}
