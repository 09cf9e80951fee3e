import { html } from "htm/preact";

/** @param {{ rows: [name: string, value: unknown][] }} props */
export function Facts({ rows }) {
  return html`<dl class="facts">${rows.map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>`;
}

/** @param {{ facts: (string | false)[] }} props A line may break between them, and not inside one. */
export function FactLine({ facts }) {
  return facts.filter(Boolean).map((fact, index) => html`${index > 0 && " · "}<span class="unbroken">${fact}</span>`);
}
