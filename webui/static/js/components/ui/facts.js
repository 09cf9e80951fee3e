import { html } from "htm/preact";

/** @param {{ rows: [name: string, value: unknown][] }} props */
export function Facts({ rows }) {
  return html`<dl class="facts">${rows.map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>`;
}
