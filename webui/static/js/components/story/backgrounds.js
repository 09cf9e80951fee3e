import { html } from "htm/preact";
import { ImagePlus, Trash2 } from "lucide";
import { useId, useState } from "preact/hooks";
import { addBackgrounds, destroyItems } from "../../stores/library.js";
import { BackupNote } from "../pages/backup-note.js";
import { Confirm, Dialog, WithDialog } from "../ui/dialog.js";
import { Icon, IconButton } from "../ui/icon.js";
import { useItems } from "./fields.js";

/** @import { Item } from "../../services/shapes.js" */
/** @import { Scene } from "../../stores/scene.js" */

const NONE = "none";

/** @param {{ scene: Scene }} props */
export function BackgroundField({ scene }) {
  const [choosing, setChoosing] = useState(false);
  const { background } = scene.stage.value;
  return html`<div class="field field-head background-field">
    <strong>Background</strong>
    <button class="button" aria-label="Choose a background" onClick=${() => setChoosing(true)}>
      ${background ? html`<img src=${background} alt="" />` : html`<${Icon} of=${ImagePlus} />`}Choose
    </button>
    ${choosing && html`<${Backgrounds} scene=${scene} onClose=${() => setChoosing(false)} />`}
  </div>`;
}

/** @param {{ scene: Scene, onClose: () => void }} props */
function Backgrounds({ scene, onClose }) {
  const group = useId();
  const { background, pictures } = scene.stage.value;
  const own = useItems("background") ?? [];
  const brought = pictures.filter(({ type }) => type === "background");
  const ids = [NONE, ...own.map(({ id }) => id), ...brought.map(({ id }) => id)];
  const chosen =
    ids.find((id) => id === scene.current.value.background) ??
    brought.find(({ url }) => url === background)?.id ??
    NONE;
  const deleting = (/** @type {Item} */ item) => html`<${WithDialog}>
    <${IconButton} icon=${Trash2} label="Delete ${item.name}" />
    <${Confirm} title="Delete for good?" action="Delete" onConfirm=${() => destroyItems([item])}>
      “${item.name}” leaves every scene that has it. <${BackupNote} />
    <//>
  <//>`;
  /** @type {(id: string, name: string, url?: string | null, item?: Item) => unknown} */
  const option = (id, name, url, item) => html`<div key=${id} class="thumb">
    <label>
      <input type="radio" name=${group} checked=${id === chosen} onChange=${() => scene.change({ background: id })} />
      ${url ? html`<img src=${url} alt="" loading="lazy" />` : html`<span class="blank" />`}
      <bdi class="clipped">${name}</bdi>
    </label>
    ${item && deleting(item)}
  </div>`;
  const add = async () => {
    const last = await addBackgrounds();
    if (last) scene.change({ background: last.id });
  };
  return html`<${Dialog} title="Background" wide onClose=${onClose}>
    <div class="thumbs landscape" role="radiogroup" aria-label="Backgrounds">
      ${option(NONE, "None")}
      ${brought.map(({ id, name, url, character }) => option(id, `${scene.player(character)?.name}: ${name}`, url))}
      ${own.map((item) => option(item.id, item.name, item.portrait, item))}
    </div>
    <div class="buttons sheet-foot">
      <button class="button" onClick=${add}><${Icon} of=${ImagePlus} />Add pictures</button>
      <button class="button primary" onClick=${onClose}>Done</button>
    </div>
  <//>`;
}
