import { html } from "htm/preact";

/** @import { Person } from "../../services/shapes.js" */

const COLOURS = ["--accent", "--cool", "--good", "--plum"];

/** @param {{ person: Person }} props An initial, in a colour that is the same on every device. */
export function Avatar({ person: { id, name } }) {
  const colour = COLOURS[[...id].reduce((sum, letter) => sum + letter.charCodeAt(0), 0) % COLOURS.length];
  return html`<span class="avatar" style=${{ color: `var(${colour})` }} title=${name} aria-hidden="true"
    data-mark=${[...name][0]} />`;
}
