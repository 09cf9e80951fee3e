import { html } from "htm/preact";
import { Brain, ChevronRight } from "lucide";
import { useState } from "preact/hooks";
import { splitReasoning } from "../../rendering/reasoning.js";
import { Icon } from "../ui/icon.js";
import { Markdown } from "./markdown.js";

/**
 * A reply, with its reasoning folded away.
 * @param {{ text: string, growing: boolean }} props
 */
export function ReplyText({ text, growing }) {
  const { reasoning, answer, thinking } = splitReasoning(text);
  const [open, setOpen] = useState(false);
  const busy = thinking && growing;
  return html`
    ${
      reasoning &&
      html`<details class="reasoning" onToggle=${(/** @type {ToggleEvent} */ event) => setOpen(event.newState === "open")}>
        <summary class=${busy ? "glowing" : ""}>
          <${Icon} of=${Brain} />${busy ? "Thinking…" : "Reasoning"}<${Icon} of=${ChevronRight} />
        </summary>
        ${open && html`<${Markdown} text=${reasoning} growing=${busy} />`}
      </details>`
    }
    <${Markdown} text=${answer} growing=${growing} />
  `;
}
