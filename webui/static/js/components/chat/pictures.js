import { html } from "htm/preact";
import { X } from "lucide";
import { useState } from "preact/hooks";
import { messages } from "../../services/api.js";
import { Dialog } from "../ui/dialog.js";
import { IconButton } from "../ui/icon.js";

/** @import { Attachment } from "../../services/shapes.js" */

/** @param {{ list: Attachment[], onRemove?: (attachment: Attachment) => void }} props Those of `list` that are pictures. */
export function Pictures({ list, onRemove }) {
  const [shown, setShown] = useState(/** @type {Attachment | null} */ (null));
  const pictures = list.filter(({ picture }) => picture);
  if (!pictures.length) return null;
  return html`
    <ul class="pictures" aria-label="Attached pictures">
      ${pictures.map(
        (item) => html`<li>
          <button onClick=${() => setShown(item)}><${Picture} of=${item} /></button>
          ${onRemove && html`<${IconButton} icon=${X} label="Remove ${item.name}" onClick=${() => onRemove(item)} />`}
        </li>`,
      )}
    </ul>
    ${shown && html`<${Dialog} title=${shown.name} wide onClose=${() => setShown(null)}><${Picture} of=${shown} /><//>`}
  `;
}

/** @param {{ of: Attachment }} props Its size is given, so that nothing moves when it arrives. */
function Picture({ of: { name, picture } }) {
  return html`<img class="picture" src=${messages.pictureUrl(picture?.id)} alt=${name} loading="lazy"
    width=${picture?.width} height=${picture?.height} style=${{ "--shape": `${picture?.width} / ${picture?.height}` }} />`;
}
