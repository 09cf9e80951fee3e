// How this browser likes the page. The styles read it from the root, where boot.js puts it before the first paint.

import { computed, effect } from "@preact/signals";
import { storedSignal } from "../services/local.js";
import { media } from "./view.js";

export const theme = storedSignal("theme", "system");
export const textSize = storedSignal("text", "medium");
export const columnWidth = storedSignal("column", "medium");
export const largePortrait = storedSignal("portrait", true);

effect(() => {
  Object.assign(document.documentElement.dataset, {
    theme: theme.value,
    text: textSize.value,
    column: columnWidth.value,
  });
});

const systemIsDark = media("(prefers-color-scheme: dark)");
export const isDark = computed(() => (theme.value === "system" ? systemIsDark.value : theme.value === "dark"));
