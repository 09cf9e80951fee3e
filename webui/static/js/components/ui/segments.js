import { html } from "htm/preact";
import { useId } from "preact/hooks";

/** @param {{ label: string, names: Record<string, string>, of: { current: { value: string }, choose: (value: string) => void } }} props */
export function Segments({ label, names, of: { current, choose } }) {
  const id = useId();
  return html`<div class="field" role="radiogroup" aria-labelledby=${id}>
    <label id=${id}>${label}</label>
    <div class="segments">
      ${Object.entries(names).map(
        ([value, name]) => html`<label>
          <input type="radio" name=${id} checked=${value === current.value} onChange=${() => choose(value)} />${name}
        </label>`,
      )}
    </div>
  </div>`;
}
