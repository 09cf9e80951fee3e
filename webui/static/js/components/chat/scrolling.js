import { useLayoutEffect, useMemo, useState } from "preact/hooks";

const AT_END_PX = 4;
const AWAY_PX = 120;
const NEAR_EDGE_PX = 800;

/** Keeps a growing list at its end until the reader scrolls up, and their place from then on. */
class Scroller {
  /** @type {HTMLElement | null} */
  #element = null;
  #lastTop = 0;
  #lastHeight = 0;
  /** @type {{ element: Element, top: number } | null} */
  #mark = null;
  following = true;
  /** Whether the last message drawn is the conversation's last. */
  endDrawn = true;
  /** @type {(edge: "top" | "bottom") => void} */
  onNearEdge = () => {};

  /** @param {(away: boolean) => void} onAway */
  constructor(onAway) {
    this.onAway = onAway;
  }

  ref = (/** @type {HTMLElement | null} */ element) => {
    this.#element = element;
  };

  start() {
    const element = /** @type {HTMLElement} */ (this.#element);
    const observer = new ResizeObserver(() => this.settle());
    for (const box of [element, ...element.children]) observer.observe(box);
    element.addEventListener("scroll", () => this.#look(), { passive: true });
    // The wheel is heard before the scroll that it causes, which the next token would otherwise undo.
    element.addEventListener("wheel", (event) => event.deltaY < 0 && element.scrollTop > 0 && this.release(), {
      passive: true,
    });
    return () => observer.disconnect();
  }

  release() {
    this.following = false;
  }

  follow() {
    this.following = true;
    this.#lastTop = 0;
    this.settle();
  }

  /** Call before messages are added or removed above the reader. */
  markPlace() {
    const element = [...(this.#element?.querySelectorAll("article") ?? [])].find(
      (article) => article.getBoundingClientRect().bottom > 0,
    );
    this.#mark = element ? { element, top: element.getBoundingClientRect().top } : null;
  }

  /** Call once the contents have changed. */
  settle() {
    const element = this.#element;
    if (!element) return;
    if (this.#mark?.element.isConnected && !this.following) {
      element.scrollTop += this.#mark.element.getBoundingClientRect().top - this.#mark.top;
      this.#lastTop = element.scrollTop;
    }
    this.#mark = null;
    this.#look({ keepUp: true });
  }

  #look({ keepUp = false } = {}) {
    const element = this.#element;
    if (!element) return;
    const below = () => element.scrollHeight - element.clientHeight - element.scrollTop;
    const moved = element.scrollTop - this.#lastTop;
    // Contents that shrink, as when a font arrives, pull the view up by as much. The height is rounded.
    const pulled = this.#lastHeight > element.scrollHeight ? this.#lastHeight - element.scrollHeight + 1 : 0;
    this.#lastHeight = element.scrollHeight;
    if (moved < -pulled && below() > AT_END_PX) this.following = false;
    if (moved > 0 && below() <= AT_END_PX && this.endDrawn) this.following = true;
    if (keepUp && this.following) element.scrollTop = element.scrollHeight;
    this.#lastTop = element.scrollTop;
    this.onAway(!this.following && (below() > AWAY_PX || !this.endDrawn));
    if (element.scrollTop < NEAR_EDGE_PX) this.onNearEdge("top");
    if (below() < NEAR_EDGE_PX && !this.endDrawn) this.onNearEdge("bottom");
  }
}

/** @returns {[scroller: Scroller, awayFromEnd: boolean]} */
export function useScroller() {
  const [away, setAway] = useState(false);
  const scroller = useMemo(() => new Scroller(setAway), []);
  useLayoutEffect(() => scroller.start(), []);
  return [scroller, away];
}
