import { html } from "htm/preact";
import { useId } from "preact/hooks";

/** @param {{ label: string, names: Record<string, string>, of: import("@preact/signals").Signal<string> }} props */
export function Segments({ label, names, of: chosen }) {
  const id = useId();
  return html`<div class="field" role="radiogroup" aria-labelledby=${id}>
    <label id=${id}>${label}</label>
    <div class="segments">
      ${Object.entries(names).map(
        ([value, name]) => html`<label>
          <input type="radio" name=${id} checked=${value === chosen.value} onChange=${() => (chosen.value = value)} />${name}
        </label>`,
      )}
    </div>
  </div>`;
}
