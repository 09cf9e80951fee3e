import { html } from "htm/preact";
import { FileText, X } from "lucide";
import { useState } from "preact/hooks";
import { count, plural } from "../../rendering/format.js";
import { CopyButton } from "../ui/copy-button.js";
import { Dialog } from "../ui/dialog.js";
import { Icon, IconButton } from "../ui/icon.js";
import { DocumentText, IndexState } from "./documents.js";

/** @import { Attachment } from "../../services/shapes.js" */

const PREVIEW = 50_000;

/** @param {{ list: Attachment[], ready?: string, onRemove?: (attachment: Attachment) => void }} props */
export function Attachments({ list, ready, onRemove }) {
  const [shown, setShown] = useState(/** @type {Attachment | null} */ (null));
  const files = list.filter(({ picture }) => !picture);
  if (!files.length) return null;
  return html`
    <ul class="attachments" aria-label="Attached files">
      ${files.map(
        (item) => html`<li>
          <button onClick=${() => setShown(item)}>
            <${Icon} of=${FileText} /><span class="clipped" dir="auto">${item.name}</span>
            ${item.document ? html`<${IndexState} key=${item.document} id=${item.document} ready=${ready} />` : item.tokens !== null && html`<span class="muted">${plural(item.tokens, "token")}</span>`}
          </button>
          ${onRemove && html`<${IconButton} icon=${X} label="Remove ${item.name}" onClick=${() => onRemove(item)} />`}
        </li>`,
      )}
    </ul>
    ${
      shown &&
      html`<${Dialog} title=${shown.name} wide onClose=${() => setShown(null)}>
        ${shown.document ? html`<${DocumentText} id=${shown.document} />` : html`<${WholeText} text=${shown.text} />`}
      <//>`
    }
  `;
}

/** @param {{ text: string }} props */
function WholeText({ text }) {
  return html`
    <pre class="verbatim" tabindex="0" dir="auto">${text.slice(0, PREVIEW)}</pre>
    <div class="buttons">
      ${text.length > PREVIEW && html`<p class="hint">Only the first ${count(PREVIEW)} characters are shown.</p>`}
      <${CopyButton} label="Copy the text" text=${text} />
    </div>
  `;
}
