import { html } from "htm/preact";
import { Plus, Trash2 } from "lucide";
import { bytes } from "../../rendering/format.js";
import { addAssets, destroyAsset, libraryRevision, listAssets } from "../../stores/library.js";
import { Confirm, Dialog, WithDialog } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Icon, IconButton } from "../ui/icon.js";

/** @import { CardAsset, Item } from "../../services/shapes.js" */

const GROUPS = {
  emotion: ["Expressions", "Name each file for its feeling, such as joy.png, anger.png or neutral.png."],
  background: ["Backgrounds", "A scene with this character opens with the one named main, or else the first."],
  other: ["Other assets", 'A message shows a picture with <img src="its name">. Other files are only kept.'],
};

/** @param {{ item: Item, onClose: () => void }} props A card's files besides its portrait. */
export function Assets({ item, onClose }) {
  const { value: assets, error } = useFetched(() => listAssets(item), [libraryRevision.value]);
  const thumb = (/** @type {CardAsset} */ asset) => html`<li key=${asset.id} class="thumb">
    ${asset.url ? html`<img src=${asset.url} alt="" loading="lazy" />` : html`<span class="blank">${bytes(asset.size)}</span>`}
    <bdi class="clipped" title=${asset.path}>${asset.name || asset.path}</bdi>
    <${WithDialog}>
      <${IconButton} icon=${Trash2} label="Delete ${asset.name || asset.path}" />
      <${Confirm} title="Delete for good?" action="Delete" onConfirm=${() => destroyAsset(item, asset)}>
        “${asset.name || asset.path}” leaves the card.
      <//>
    <//>
  </li>`;
  const group = (/** @type {[string, string[]]} */ [type, [title, hint]]) => {
    const shown = (assets ?? []).filter((asset) => (Object.hasOwn(GROUPS, asset.type) ? asset.type : "other") === type);
    return html`<section class="field" aria-label=${title}>
      <div class="field-head">
        <h3>${title}</h3>
        <button class="button" aria-label="Add ${title.toLowerCase()}" onClick=${() => addAssets(item, type)}><${Icon} of=${Plus} />Add</button>
      </div>
      <p class="hint">${hint}</p>
      ${shown.length > 0 && html`<ul class=${type === "background" ? "thumbs landscape" : "thumbs"}>${shown.map(thumb)}</ul>`}
    </section>`;
  };
  return html`<${Dialog} title="Pictures of ${item.name}" wide onClose=${onClose}>
    ${assets ? Object.entries(GROUPS).map(group) : html`<${Pending} error=${error} />`}
  <//>`;
}
