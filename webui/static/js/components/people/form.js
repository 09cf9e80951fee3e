import { html } from "htm/preact";
import { useId, useState } from "preact/hooks";
import { explain } from "../../stores/notices.js";
import { Problem } from "../ui/notices.js";

/**
 * Hands over its fields by name. If that fails it says why, and keeps what was typed.
 * @param {{ action: string, onSubmit: (fields: Record<string, string>) => Promise<unknown>, children: unknown }} props
 */
export function Form({ action, onSubmit, children }) {
  const [state, setState] = useState({ busy: false, problem: "" });
  const submit = async (/** @type {SubmitEvent & { currentTarget: HTMLFormElement }} */ event) => {
    event.preventDefault();
    if (state.busy) return;
    setState({ busy: true, problem: "" });
    const fields = /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(event.currentTarget)));
    setState({ busy: false, problem: await onSubmit(fields).then(() => "", explain) });
  };
  return html`<form class="stack" method="post" onSubmit=${submit}>
    ${children}
    <${Problem}>${state.problem}<//>
    <button class="button primary" aria-disabled=${state.busy}>${action}</button>
  </form>`;
}

/** @param {{ label: string, hint?: string } & Record<string, unknown>} props */
export function Entry({ label, hint, ...attributes }) {
  const id = useId();
  return html`<div class="field">
    <div class="field-head"><label for=${id}>${label}</label></div>
    <input id=${id} class="input" dir="auto" required aria-describedby=${hint && `${id}-hint`} ...${attributes} />
    ${hint && html`<p id="${id}-hint" class="hint">${hint}</p>`}
  </div>`;
}

/** @param {{ label: string, name: string }} props */
export function NewPassword(props) {
  return html`<${Entry} type="password" autocomplete="new-password" minlength="8" maxlength="256"
    hint="At least 8 characters." ...${props} />`;
}
