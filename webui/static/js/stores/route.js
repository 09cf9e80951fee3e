import { computed, signal } from "@preact/signals";
import { oneAtATime } from "./clicks.js";
import { attempting } from "./notices.js";

const read = () => ({ path: location.pathname, message: location.hash.slice(1) });

/** The address. `message` is the one to jump to, as in /c/ID#MESSAGE. */
export const route = signal(read());
export const routedId = computed(() => /^\/c\/([\w-]+)$/.exec(route.value.path)?.[1] ?? null);

/** @type {(url: string, options?: { replace?: boolean }) => void} */
export function navigate(url, { replace = false } = {}) {
  history[replace || url === location.pathname ? "replaceState" : "pushState"](null, "", url);
  route.value = read();
}

/**
 * An action that makes a conversation and goes to it.
 * @type {<Parts extends unknown[]>(make: (...parts: Parts) => Promise<{ id: string }>) => (...parts: Parts) => Promise<void>}
 */
export const opening = (make) =>
  oneAtATime(attempting(async (...parts) => navigate(`/c/${(await make(...parts)).id}`)));

/** Follows the page's own links, and the Back button, without a reload. */
export function startRouting() {
  addEventListener("popstate", () => {
    route.value = read();
  });
  addEventListener("click", (event) => {
    const link = /** @type {Element} */ (event.target).closest("a[href^='/']:not([download])");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    navigate(/** @type {string} */ (link.getAttribute("href")));
  });
}
