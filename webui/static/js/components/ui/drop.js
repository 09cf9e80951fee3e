import { useState } from "preact/hooks";

/**
 * Handlers that make an element take dropped files, and whether some are being held over it.
 * @param {(files: File[]) => unknown} take
 */
export function useDrop(take) {
  const [over, setOver] = useState(false);
  /** @type {(now: boolean) => (event: DragEvent) => void} */
  const track = (now) => (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    event.stopPropagation();
    setOver(now);
    if (event.type === "drop") take([...event.dataTransfer.files]);
  };
  return { over, handlers: { onDragOver: track(true), onDragLeave: track(false), onDrop: track(false) } };
}
