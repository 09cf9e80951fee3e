// Labelled controls. Each has a line that explains it, which a screen reader reads too.

import { html } from "htm/preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { readNumber } from "../../rendering/numbers.js";
import { explain } from "../../stores/notices.js";
import { Problem } from "./notices.js";

/** @typedef {{ label: string, hint: string }} Words */
/** @typedef {Event & { currentTarget: HTMLInputElement }} Edit */

/** @type {(take: (value: string) => unknown) => (event: Edit) => unknown} A handler that is given the control's value. */
export const withValue = (take) => (event) => take(event.currentTarget.value);

/**
 * Makes the props that tie a control to one of the `values`. `change` is given only the one that has changed.
 * One that is missing or emptied is its default.
 * @type {<T>(values: T, change: (part: Partial<T>) => void, defaults?: Partial<T>) => (name: keyof T) => { value: any, onChange: (value: any) => void }}
 */
export function binding(values, change, defaults = {}) {
  return (name) => ({
    value: values[name] ?? defaults[name] ?? null,
    onChange: (value) => change(/** @type {any} */ ({ [name]: value ?? defaults[name] ?? null })),
  });
}

/**
 * @param {Words & { beside?: Draw, below?: Draw, problem?: string }} props
 * @typedef {(attributes: object) => unknown} Draw
 */
function Field({ label, hint, beside, below, problem }) {
  const id = useId();
  const attributes = { id, "aria-describedby": `${id}-hint` };
  return html`<div class="field">
    <div class="field-head"><label for=${id}>${label}</label>${beside?.(attributes)}</div>
    ${below?.(beside ? { "aria-label": `${label} slider` } : attributes)}
    <${Problem}>${problem}<//>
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
 * Passes on the text as it is typed, as `read` reads it. Where that throws, the box keeps the text and says why, a form
 * is held back, and the value returns to what it was before the typing: "15" must not leave the "1" on its way.
 * @template T
 * @param {{ value: T, write: (value: T) => string, read: (text: string) => T, onChange: (value: T) => void }} field
 */
function useTyping({ value, write, read, onChange }) {
  const [last, setLast] = useState(/** @type {{ text: string, before: T, problem: string } | null} */ (null));
  const ref = useRef(/** @type {HTMLInputElement | null} */ (null));
  const typed = last?.problem && write(last.before) !== write(value) ? null : last; // a slider or a preset has set it
  const problem = typed?.problem ?? "";
  useLayoutEffect(() => ref.current?.setCustomValidity(problem), [problem]);
  const onInput = withValue((text) => {
    const before = typed ? typed.before : value;
    try {
      onChange(read(text));
      setLast({ text, before, problem: "" });
    } catch (error) {
      onChange(before);
      setLast({ text, before, problem: explain(error) });
    }
  });
  const onBlur = () => problem || setLast(null);
  return { problem, box: { ref, value: typed?.text ?? write(value), "aria-invalid": !!problem, onInput, onBlur } };
}

/**
 * An empty box means null. A slider covers the usual values, and the box takes any that is allowed.
 * @param {Words & { value: number | null, min: number, max: number, whole?: boolean, placeholder?: string,
 *   slider?: [min: number, max: number, step: number], onChange: (value: number | null) => void }} props
 */
export function NumberField({ value, min, max, whole, placeholder, slider, onChange, ...words }) {
  const read = (/** @type {string} */ text) => (text.trim() ? readNumber(text, { min, max, whole }) : null);
  const typing = useTyping({ value, write: (number) => String(number ?? ""), read, onChange });
  const problem = typing.problem && `${typing.problem} It stays ${value ?? "unset"}.`;
  // A phone's number pad has no minus. The browser's own number box would drop the letters of "4k" as they are typed.
  /** @type {Draw} */
  const box = (
    attributes,
  ) => html`<input class="input number" inputmode=${min < 0 ? "text" : "decimal"} autocomplete="off"
    placeholder=${placeholder} ...${typing.box} ...${attributes} />`;
  /** @type {Draw | undefined} */
  const range =
    slider &&
    ((attributes) => html`<input type="range" min=${slider[0]} max=${slider[1]} step=${slider[2]} value=${value}
      style=${{ "--filled": `${(100 * ((value ?? 0) - slider[0])) / (slider[1] - slider[0])}%` }}
      onInput=${(/** @type {Edit} */ event) => onChange(event.currentTarget.valueAsNumber)} ...${attributes} />`);
  return html`<${Field} ...${words} beside=${box} below=${range} problem=${problem} />`;
}

/**
 * @template T
 * @param {Words & { value: T, placeholder: string, rows?: number, write?: (value: T) => string,
 *   read?: (text: string) => T, onChange: (value: T) => void }} props
 */
export function TextField({ value, placeholder, rows = 1, write = String, read, onChange, ...words }) {
  const typing = useTyping({ value, write, read: read ?? ((text) => /** @type {T} */ (text)), onChange });
  /** @type {Draw} */
  const box = (
    attributes,
  ) => html`<textarea autocomplete="off" class="input" dir="auto" rows=${rows} placeholder=${placeholder}
    style=${{ "--rows": rows }} ...${typing.box} ...${attributes} />`;
  return html`<${Field} ...${words} below=${box} problem=${typing.problem} />`;
}

/** @param {{ title: string, children: unknown }} props */
export function Fold({ title, children }) {
  return html`<details class="fold"><summary>${title}</summary><div class="stack">${children}</div></details>`;
}
