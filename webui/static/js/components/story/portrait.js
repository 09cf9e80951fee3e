import { html } from "htm/preact";

/** @import { Look } from "../../stores/scene.js" */

/** @param {{ of: Look }} props A picture or else an initial, ringed in the speaker's colour. */
export function Portrait({ of: { name, portrait, colour } }) {
  const style = { "--voice": colour };
  return portrait
    ? html`<img class="likeness" style=${style} src=${portrait} alt="" loading="lazy" draggable=${false} />`
    : html`<span class="likeness" style=${style} data-initial=${[...name.trim()][0]} aria-hidden="true" />`;
}
