import { html } from "htm/preact";
import { Brain, ChevronRight } from "lucide";
import { useState } from "preact/hooks";
import { duration } from "../../rendering/format.js";
import { Icon } from "../ui/icon.js";
import { Markdown } from "./markdown.js";

/**
 * A reply's reasoning, folded away.
 * @param {{ text: string, seconds: number, growing: boolean }} props
 */
export function Reasoning({ text, seconds, growing }) {
  const [open, setOpen] = useState(false);
  const soFar = seconds < 1 ? "Thinking…" : `Thinking… ${Math.floor(seconds)} s`;
  const label = growing ? soFar : seconds ? `Thought for ${duration(seconds)}` : "Reasoning";
  return html`<details class="reasoning" onToggle=${(/** @type {ToggleEvent} */ event) => setOpen(event.newState === "open")}>
    <summary class=${growing ? "glowing" : ""}><${Icon} of=${Brain} />${label}<${Icon} of=${ChevronRight} /></summary>
    ${open && html`<${Markdown} text=${text} growing=${growing} />`}
  </details>`;
}
