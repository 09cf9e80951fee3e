// Labelled controls. Each has a line that explains it, which a screen reader reads too.

import { html } from "htm/preact";
import { useId, useState } from "preact/hooks";

/** @typedef {{ label: string, hint: string }} Words */
/** @typedef {Event & { currentTarget: HTMLInputElement }} Edit */

/** @type {(take: (value: string) => unknown) => (event: Edit) => unknown} A handler that is given the control's value. */
export const withValue = (take) => (event) => take(event.currentTarget.value);

/**
 * @param {Words & { beside?: Draw, below?: Draw }} props
 * @typedef {(attributes: object) => unknown} Draw
 */
function Field({ label, hint, beside, below }) {
  const id = useId();
  const attributes = { id, "aria-describedby": `${id}-hint` };
  return html`<div class="field">
    <div class="field-head"><label for=${id}>${label}</label>${beside?.(attributes)}</div>
    ${below?.(beside ? { "aria-label": `${label} slider` } : attributes)}
    <p id="${id}-hint" class="hint">${hint}</p>
  </div>`;
}

/** @param {Words & { value: boolean, onChange: (value: boolean) => void }} props */
export function Switch({ value, onChange, ...words }) {
  /** @type {Draw} */
  const control = (attributes) => html`<input type="checkbox" role="switch" class="switch" checked=${value}
    onChange=${(/** @type {Edit} */ event) => onChange(event.currentTarget.checked)} ...${attributes} />`;
  return html`<${Field} ...${words} beside=${control} />`;
}

/** @param {Words & { value: unknown, choices: [unknown, string][], onChange: (value: any) => void }} props */
export function Choice({ value, choices, onChange, ...words }) {
  const choose = withValue((index) => onChange(choices[Number(index)][0]));
  /** @type {Draw} */
  const control = (attributes) => html`<select class="input" onChange=${choose} ...${attributes}>
    ${choices.map(([choice, name], index) => html`<option value=${index} selected=${choice === value}>${name}</option>`)}
  </select>`;
  return html`<${Field} ...${words} beside=${control} />`;
}

/**
 * Keeps the text as it is typed, and passes on only what `parse` can read. The rest is marked, then dropped on leaving.
 * @template T
 * @param {string} shown
 * @param {(input: HTMLInputElement) => T | undefined} parse
 * @param {(value: T) => void} onChange
 */
function useTyping(shown, parse, onChange) {
  const [typed, setTyped] = useState(/** @type {{ text: string, valid: boolean } | null} */ (null));
  const onInput = (/** @type {Edit} */ { currentTarget }) => {
    const value = parse(currentTarget);
    setTyped({ text: currentTarget.value, valid: value !== undefined });
    if (value !== undefined) onChange(value);
  };
  return { value: typed?.text ?? shown, "aria-invalid": typed?.valid === false, onInput, onBlur: () => setTyped(null) };
}

/**
 * An empty box means null. A slider covers the usual values, and the box takes any that is allowed.
 * @param {Words & { value: number | null, min: number, max: number, whole?: boolean, placeholder?: string,
 *   slider?: [min: number, max: number, step: number], onChange: (value: number | null) => void }} props
 */
export function NumberField({ value, min, max, whole, placeholder, slider, onChange, ...words }) {
  const parse = (/** @type {HTMLInputElement} */ input) => {
    if (input.validity.valid) return input.value === "" ? null : input.valueAsNumber;
  };
  const typing = useTyping(String(value ?? ""), parse, onChange);
  /** @type {Draw} */
  const box = (attributes) => html`<input type="number" class="input" min=${min} max=${max} step=${whole ? 1 : "any"}
    placeholder=${placeholder} ...${typing} ...${attributes} />`;
  /** @type {Draw | undefined} */
  const range =
    slider &&
    ((attributes) => html`<input type="range" min=${slider[0]} max=${slider[1]} step=${slider[2]} value=${value}
      style=${{ "--filled": `${(100 * ((value ?? 0) - slider[0])) / (slider[1] - slider[0])}%` }}
      onInput=${(/** @type {Edit} */ event) => onChange(event.currentTarget.valueAsNumber)} ...${attributes} />`);
  return html`<${Field} ...${words} beside=${box} below=${range} />`;
}

/**
 * @template T
 * @param {Words & { value: T, placeholder: string, rows?: number, write?: (value: T) => string,
 *   read?: (text: string) => T | undefined, onChange: (value: T) => void }} props
 */
export function TextField({ value, placeholder, rows = 1, write = String, read, onChange, ...words }) {
  const parse = (/** @type {HTMLInputElement} */ input) => (read ? read(input.value) : /** @type {T} */ (input.value));
  const typing = useTyping(write(value), parse, onChange);
  /** @type {Draw} */
  const box = (attributes) => html`<textarea class="input" dir="auto" rows=${rows} placeholder=${placeholder}
    style=${{ "--rows": rows }} ...${typing} ...${attributes} />`;
  return html`<${Field} ...${words} below=${box} />`;
}

/** @param {{ title: string, children: unknown }} props */
export function Fold({ title, children }) {
  return html`<details class="fold"><summary>${title}</summary><div class="stack">${children}</div></details>`;
}
