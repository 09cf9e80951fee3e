// How this browser likes the page. Each choice is an attribute of the root, which boot.js sets before the first paint.

import { computed, signal } from "@preact/signals";
import { recall, remember } from "../services/local.js";
import { media } from "./view.js";

/**
 * @template T
 * @param {string} name
 * @param {T} usual
 */
function choice(name, usual) {
  const current = signal(recall(name, usual));
  const choose = (/** @type {T} */ value) => {
    document.documentElement.dataset[name] = String(value);
    current.value = value;
    remember(name, value);
  };
  return { current, choose };
}

export const theme = choice("theme", "system");
export const textSize = choice("text", "medium");
export const columnWidth = choice("column", "medium");
export const largePortrait = choice("portrait", true);

const systemIsDark = media("(prefers-color-scheme: dark)");
export const isDark = computed(() =>
  theme.current.value === "system" ? systemIsDark.value : theme.current.value === "dark",
);
