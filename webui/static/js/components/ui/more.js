import { html } from "htm/preact";
import { useEffect, useRef, useState } from "preact/hooks";

const PAGE = 60;

/**
 * The start of a long list, and the button that follows it. The list grows when that comes into view.
 * @template T
 * @param {T[]} all
 * @param {string} view It starts again when this changes.
 * @returns {[drawn: T[], more: unknown]}
 */
export function useGrowing(all, view) {
  const [state, setState] = useState({ view, limit: PAGE });
  const limit = state.view === view ? state.limit : PAGE;
  const grow = () => setState({ view, limit: limit + PAGE });
  return [all.slice(0, limit), all.length > limit && html`<${More} onMore=${grow} />`];
}

/** @param {{ onMore: () => void }} props */
function More({ onMore }) {
  const button = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => {
    const observer = new IntersectionObserver((seen) => seen.at(-1)?.isIntersecting && onMore());
    if (button.current) observer.observe(button.current);
    return () => observer.disconnect();
  }, [onMore]);
  return html`<button ref=${button} type="button" class="button" onClick=${onMore}>Show more</button>`;
}
