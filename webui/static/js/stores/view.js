// What is open in this tab.

import { effect, signal } from "@preact/signals";
import { recall, remember, storedSignal } from "../services/local.js";
import { route } from "./route.js";

/** @param {string} query */
export function media(query) {
  const list = matchMedia(query);
  const matches = signal(list.matches);
  list.addEventListener("change", () => {
    matches.value = list.matches;
  });
  return matches;
}

export const narrow = media("(max-width: 800px)");
export const roomForPanel = media("(min-width: 1180px)");
export const touch = media("(pointer: coarse)");

export const probabilitiesShown = storedSignal("probabilities", false);
export const sidebarOpen = signal(false);
export const sidePanel = signal(/** @type {"settings" | "scene" | null} */ (null));
export const sheet = signal(
  /** @type {"appearance" | "search" | "project" | "share" | "shortcuts" | "transfer" | "prompt" | "voice" | "memory" | null} */ (
    null
  ),
);

/** @param {typeof sheet.value} name */
export function showSheet(name) {
  sheet.value = name;
}

export const closeSheet = () => showSheet(null);

export function toggleSidebar() {
  sidebarOpen.value = !sidebarOpen.value;
  if (!narrow.value) remember("sidebar", sidebarOpen.value);
}

/** @param {typeof sidePanel.value} name */
const toggling = (name) => () => {
  sidePanel.value = sidePanel.value === name ? null : name;
};
export const toggleSettings = toggling("settings");
export const toggleScene = toggling("scene");

export function toggleProbabilities() {
  probabilitiesShown.value = !probabilitiesShown.value;
}

export function startView() {
  effect(() => {
    sidebarOpen.value = !narrow.value && recall("sidebar", true);
  });
  route.subscribe(() => {
    closeSheet();
    if (narrow.peek()) sidebarOpen.value = false;
  });
  // Where nothing takes a dropped file, the browser would leave the page to show it.
  addEventListener("dragover", (event) => {
    if (event.defaultPrevented || !event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    event.dataTransfer.dropEffect = "none";
  });
  // Safari lays its keyboard over the page instead of shrinking it, and scrolls the page to make up for that.
  const viewport = /** @type {VisualViewport} */ (visualViewport);
  viewport.addEventListener("resize", () => {
    if (viewport.scale > 1) return;
    document.documentElement.style.setProperty("--visible-height", `${viewport.height}px`);
    scrollTo(0, 0);
  });
}

export const focusWriting = () => document.getElementById("writing")?.focus();
