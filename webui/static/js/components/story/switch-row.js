import { html } from "htm/preact";
import { Trash2 } from "lucide";
import { useState } from "preact/hooks";
import { IconButton } from "../ui/icon.js";

/** @import { Content } from "../../services/shapes.js" */
/** @import { Bound } from "./fields.js" */

/**
 * For a list of such rows, of which one is open at a time. `bindRow` makes the props that tie a row to its item.
 * @param {Bound<any[]>} list
 */
export function useSwitchRows({ value: items, onChange }) {
  const [open, setOpen] = useState(-1);
  const add = (/** @type {Content} */ item) => {
    setOpen(items.length);
    onChange([...items, item]);
  };
  const bindRow = (/** @type {number} */ index) => ({
    value: items[index],
    onChange: (/** @type {Content} */ next) => onChange(items.with(index, next)),
    isOpen: index === open,
    onToggle: () => setOpen(index === open ? -1 : index),
    onRemove: () => {
      setOpen(-1);
      onChange(items.toSpliced(index, 1));
    },
  });
  return { open, add, bindRow };
}

/**
 * A row of a list whose items can each be turned off, and opened to edit. With no `onRemove` it cannot be deleted.
 * @param {Bound<Content> & { title: string, summary: string, isOpen: boolean, onToggle: () => void,
 *   onRemove?: () => void, form: unknown }} props
 */
export function SwitchRow({ value, onChange, title, summary, isOpen, onToggle, onRemove, form }) {
  return html`<li class="entry">
    <div>
      <button class="grows" aria-expanded=${isOpen} onClick=${onToggle}>
        <strong class="clipped"><bdi>${title}</bdi></strong>
        <span class="hint clipped"><bdi>${summary}</bdi></span>
      </button>
      <input type="checkbox" role="switch" class="switch" aria-label="Use ${title}" checked=${value.enabled ?? true}
        onChange=${() => onChange({ ...value, enabled: value.enabled === false })} />
      ${onRemove && html`<${IconButton} icon=${Trash2} label="Delete ${title}" onClick=${onRemove} />`}
    </div>
    ${isOpen && html`<${form} value=${value} onChange=${onChange} />`}
  </li>`;
}
