import { html } from "htm/preact";
import { columnWidth, largePortrait, textSize, theme } from "../../stores/appearance.js";
import { closeSheet, narrow } from "../../stores/view.js";
import { Dialog } from "../ui/dialog.js";
import { Switch } from "../ui/fields.js";
import { Segments } from "../ui/segments.js";

const THEMES = { light: "Light", dark: "Dark", system: "System" };
const SIZES = { small: "Small", medium: "Medium", large: "Large", largest: "Largest" };
const WIDTHS = { narrow: "Narrow", medium: "Medium", wide: "Wide", full: "Full" };

export function Appearance() {
  return html`<${Dialog} title="Appearance" onClose=${closeSheet}>
    <${Segments} label="Theme" names=${THEMES} of=${theme} />
    <${Segments} label="Text size" names=${SIZES} of=${textSize} />
    <p class="content sample">The fire has burnt low, and there is time for one more story.</p>
    ${!narrow.value && html`<${Segments} label="Column width" names=${WIDTHS} of=${columnWidth} />`}
    <${Switch} label="Large portrait" hint="In a scene, shows whoever spoke last."
      value=${largePortrait.value} onChange=${(/** @type {boolean} */ shown) => (largePortrait.value = shown)} />
    <p class="hint">These hold for this browser.</p>
  <//>`;
}
