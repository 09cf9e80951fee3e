// Numbers and dates as people read them.

const DAY_MS = 86_400_000;
// Making one takes far longer than using it.
const NUMBERS = new Intl.NumberFormat("en");
const MOMENTS = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
const CLOCK = new Intl.DateTimeFormat([], { timeStyle: "short" });
const DAYS = new Intl.DateTimeFormat([], { dateStyle: "long" });
const MONTHS = new Intl.DateTimeFormat("en", { month: "long", year: "numeric" });

/** @param {number} value */
export const count = (value) => NUMBERS.format(Math.round(value));

/** @type {(value: number, noun: string) => string} */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
const rounded = (value) => (value < 10 ? value.toFixed(1) : count(value));

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(value, 1)) / 3));
  return power ? `${rounded(value / 1000 ** power)} ${"kMGT"[power - 1]}B` : `${value} B`;
}

/** @param {number} value */
export const parameters = (value) => (value < 1e9 ? `${rounded(value / 1e6)}M` : `${rounded(value / 1e9)}B`);

/** @param {number} seconds */
export const duration = (seconds) => (seconds < 1 ? `${count(seconds * 1000)} ms` : `${rounded(seconds)} s`);

/** @param {number} tokensPerSecond */
export const speed = (tokensPerSecond) => `${rounded(tokensPerSecond)} tokens/s`;

/** @param {number} fraction */
export const percent = (fraction) => (fraction < 0.001 ? "<0.1%" : `${rounded(fraction * 100)}%`);

/** @param {number} time In seconds since 1970, like every time that the server sends. */
export const moment = (time) => MOMENTS.format(time * 1000);

/** @param {number} time */
export const clock = (time) => CLOCK.format(time * 1000);

/** @param {number} time */
export const day = (time) => DAYS.format(time * 1000);

/**
 * The heading that a time falls under in a list.
 * @param {number} time
 */
export function period(time) {
  const date = new Date(time * 1000);
  const days = Math.round((new Date().setHours(0, 0, 0, 0) - new Date(date).setHours(0, 0, 0, 0)) / DAY_MS);
  if (days <= 0) return "Today";
  if (days === 1) return "Yesterday";
  if (days <= 7) return "Last 7 days";
  if (days <= 30) return "Last 30 days";
  return MONTHS.format(date);
}

/**
 * The last part of a model's id or path.
 * @param {string} model
 */
export const shortName = (model) => model.split(/[/\\]/).findLast(Boolean) ?? model;

/** @param {string[]} names */
export const listed = (names) => new Intl.ListFormat("en").format(names);
