import { useState } from "preact/hooks";

/**
 * Handlers that make an element take a type of dragged data, and whether some is being held over it.
 * @param {string} type
 * @param {(data: DataTransfer) => unknown} take
 */
export function useDropTarget(type, take) {
  const [over, setOver] = useState(false);
  /** @type {(now: boolean) => (event: DragEvent) => void} */
  const track = (now) => (event) => {
    if (!event.dataTransfer?.types.includes(type)) return;
    event.preventDefault();
    event.stopPropagation();
    setOver(now);
    if (event.type === "drop") take(event.dataTransfer);
  };
  return { over, handlers: { onDragOver: track(true), onDragLeave: track(false), onDrop: track(false) } };
}

/** @param {(files: File[]) => unknown} take */
export const useDrop = (take) => useDropTarget("Files", ({ files }) => take([...files]));
