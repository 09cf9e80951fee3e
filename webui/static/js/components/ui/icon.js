import { html } from "htm/preact";
import { h } from "preact";

/** @typedef {import("lucide").IconNode} Drawing */

/** @param {{ of: Drawing }} props */
export function Icon({ of }) {
  return html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
    ${of.map(([tag, attributes]) => h(tag, attributes))}
  </svg>`;
}

/**
 * @param {{ icon: Drawing, label: string, class?: string } & Record<string, unknown>} props
 */
export function IconButton({ icon, label, class: variant = "", ...rest }) {
  return html`<button type="button" class="icon-button ${variant}" aria-label=${label} title=${label} ...${rest}>
    <${Icon} of=${icon} />
  </button>`;
}

/** @param {{ lit?: boolean }} props */
export function Flame({ lit = false }) {
  return html`<img class=${lit ? "flame lit" : "flame"} src="/static/icons/flame.svg" alt="" />`;
}
