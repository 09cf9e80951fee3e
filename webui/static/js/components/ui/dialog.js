import { html } from "htm/preact";
import { X } from "lucide";
import { cloneElement } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { IconButton } from "./icon.js";
import { Notices } from "./notices.js";
import { useSubmit } from "./submit.js";

/**
 * Open for as long as it is drawn. All else is inert meanwhile, so it shows the notices itself.
 * @param {{ label: string, class: string, onClose: () => void, children: unknown }} props
 */
export function Modal({ label, class: variant, onClose, children }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => {
    const element = dialog.current;
    // The menu that opened this first gives the focus back to its button, or it would return to an item that has gone.
    /** @type {HTMLElement | null} */ (document.querySelector(":popover-open"))?.hidePopover();
    element?.showModal();
    return () => element?.close(); // which gives the focus back
  }, []);
  // The backdrop and the scrollbar both count as the dialog itself, so only the place tells them apart.
  const onMouseDown = (/** @type {MouseEvent} */ { target, x, y, detail }) => {
    if (!dialog.current || target !== dialog.current || detail > 1) return; // the first click may have opened it
    const { left, right, top, bottom } = dialog.current.getBoundingClientRect();
    if (x < left || x > right || y < top || y > bottom) onClose();
  };
  // Escape closes the element, even where `onClose` leaves it drawn.
  const reopen = () => dialog.current?.showModal();
  return html`<dialog ref=${dialog} class=${variant} aria-label=${label} onCancel=${onClose} onClose=${reopen}
    onMouseDown=${onMouseDown}>
    ${children}<${Notices} />
  </dialog>`;
}

/** @param {{ title: string, wide?: boolean, onClose: () => void, children: unknown }} props */
export function Dialog({ title, wide, onClose, children }) {
  return html`<${Modal} label=${title} class=${wide ? "sheet wide" : "sheet"} onClose=${onClose}>
    <div class="sheet-body">
      <div class="sheet-head"><h2>${title}</h2><${IconButton} icon=${X} label="Close" onClick=${onClose} /></div>
      ${children}
    </div>
  <//>`;
}

/** @param {{ children: import("preact").VNode[] }} props A button, and the dialog that it opens. */
export function WithDialog({ children: [button, dialog] }) {
  const [isOpen, setOpen] = useState(false);
  return html`
    ${cloneElement(button, { onClick: () => setOpen(true) })}
    ${isOpen && cloneElement(dialog, { onClose: () => setOpen(false) })}
  `;
}

/** @param {{ title: string, action: string, onConfirm: () => unknown, onClose: () => void, children: unknown }} props */
export function Confirm({ title, action, onConfirm, onClose, children }) {
  const confirm = () => {
    onClose();
    onConfirm();
  };
  return html`<${Dialog} title=${title} onClose=${onClose}>
    <p>${children}</p>
    <div class="buttons">
      <button class="button" autofocus onClick=${onClose}>Cancel</button>
      <button class="button primary" onClick=${confirm}>${action}</button>
    </div>
  <//>`;
}

/**
 * It closes once `onSave` has given a true value.
 * @param {{ title: string, canSave?: boolean, onSave: () => unknown, onClose: () => void, children: unknown }} props
 */
export function FormDialog({ title, canSave = true, onSave, onClose, children }) {
  const onSubmit = useSubmit(async () => (await onSave()) && onClose());
  return html`<${Dialog} title=${title} onClose=${onClose}>
    <form class="stack" onSubmit=${onSubmit}>
      ${children}
      <div class="buttons">
        <button type="button" class="button" onClick=${onClose}>Cancel</button>
        <button class="button primary" disabled=${!canSave}>Save</button>
      </div>
    </form>
  <//>`;
}

/** @param {{ title: string, name: string, onSave: (name: string) => unknown, onClose: () => void }} props */
export function AskName({ title, name, onSave, onClose }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  useLayoutEffect(() => input.current?.select(), []);
  const save = () => {
    onSave(input.current?.value.trim() ?? "");
    onClose();
  };
  return html`<${FormDialog} title=${title} onSave=${save} onClose=${onClose}>
    <input ref=${input} class="input" aria-label="Name" dir="auto" defaultValue=${name} autofocus
      required pattern=".*\\S.*" maxlength="200" />
  <//>`;
}
