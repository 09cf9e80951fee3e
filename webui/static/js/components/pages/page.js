import { html } from "htm/preact";
import { TopBar } from "../top-bar.js";

/** @param {{ title: string, tools?: unknown, children: unknown }} props */
export function Page({ title, tools, children }) {
  return html`<main class="main">
    <${TopBar} title=${title}>${tools}<//>
    <div class="page" tabindex="0"><div class="column stack">${children}</div></div>
  </main>`;
}
