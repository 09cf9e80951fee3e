// How each field of `Sampling` is shown. The limits are those of engine/settings.py.

import { NumberField, Switch, TextField } from "../ui/fields.js";

const TOKENS = { as: NumberField, min: 0, max: 2 ** 24, whole: true };
const FRACTION = { as: NumberField, min: 0, max: 1, slider: [0, 1, 0.01] };
const PENALTY = { as: NumberField, min: -2, max: 2, slider: [-2, 2, 0.05] };
const PHRASES = {
  as: TextField,
  rows: 2,
  placeholder: "One on each line",
  write: (/** @type {string[]} */ phrases) =>
    phrases.map((phrase) => phrase.replaceAll("\\", "\\\\").replaceAll("\n", "\\n")).join("\n"),
  read: (/** @type {string} */ text) =>
    text
      .split("\n")
      .filter(Boolean)
      .map((line) => line.replace(/\\([n\\])/g, (_, escaped) => (escaped === "n" ? "\n" : "\\"))),
};

/** @param {string} text */
const items = (text) => text.split(/[,\n]/).filter((item) => item.trim());

/** @type {Record<string, { as: Function, label: string, hint: string } & Record<string, unknown>>} */
export const SAMPLING_FIELDS = {
  temperature: {
    as: NumberField,
    min: 0,
    max: 10,
    slider: [0, 2, 0.05],
    label: "Temperature",
    hint: "Low is steady and exact. High is varied and daring.",
  },
  max_tokens: {
    ...TOKENS,
    min: 1,
    placeholder: "Automatic",
    label: "Reply length",
    hint: "The most tokens to write at a time. A word is one or two.",
  },
  top_p: { ...FRACTION, label: "Top-p", hint: "Keeps the likeliest tokens that add up to this. 1 keeps all." },
  min_p: { ...FRACTION, label: "Min-p", hint: "Drops tokens below this share of the likeliest. 0 keeps all." },
  typical: { ...FRACTION, label: "Typical", hint: "Keeps tokens of about the expected surprise. 1 keeps all." },
  top_k: { ...TOKENS, label: "Top-k", hint: "Keeps only this many of the likeliest tokens. 0 keeps all." },
  seed: {
    ...TOKENS,
    min: Number.MIN_SAFE_INTEGER,
    max: Number.MAX_SAFE_INTEGER,
    placeholder: "Random",
    label: "Seed",
    hint: "The same seed and prompt give the same reply.",
  },
  repetition_penalty: {
    as: NumberField,
    min: 0.1,
    max: 10,
    slider: [1, 1.5, 0.01],
    label: "Repetition penalty",
    hint: "Above 1, recent tokens become less likely to return.",
  },
  repetition_range: { ...TOKENS, label: "Range", hint: "How many recent tokens get the full penalty." },
  repetition_decay: { ...TOKENS, label: "Decay", hint: "Over how many tokens before those it fades away." },
  presence_penalty: { ...PENALTY, label: "Presence penalty", hint: "Discourages any token that the reply has used." },
  frequency_penalty: { ...PENALTY, label: "Frequency penalty", hint: "Discourages a token more with each use." },
  dry_multiplier: {
    as: NumberField,
    min: 0,
    max: 10,
    slider: [0, 3, 0.05],
    label: "DRY strength",
    hint: "Penalises repeating a whole passage. 0 is off and 0.8 is usual.",
  },
  dry_base: {
    as: NumberField,
    min: 1,
    max: 4,
    label: "DRY base",
    hint: "How fast that grows with the passage’s length.",
  },
  dry_allowed_length: { ...TOKENS, min: 1, max: 50, label: "DRY free length", hint: "Shorter repeats cost nothing." },
  dry_range: { ...TOKENS, label: "DRY range", hint: "How many recent tokens are searched." },
  dry_breakers: { ...PHRASES, label: "DRY breakers", hint: "No repeat counts across one of these." },
  xtc_probability: { ...FRACTION, label: "XTC chance", hint: "How often the most predictable tokens are left out." },
  xtc_threshold: {
    ...FRACTION,
    min: 0.001,
    slider: [0.01, 1, 0.01],
    label: "XTC threshold",
    hint: "A token likelier than this is predictable.",
  },
  mirostat_tau: {
    as: NumberField,
    min: 0,
    max: 20,
    slider: [0, 10, 0.1],
    label: "Mirostat target",
    hint: "Holds surprise at this level, in place of top-p and its kin. 0 is off.",
  },
  mirostat_eta: { ...FRACTION, label: "Mirostat rate", hint: "How fast it corrects." },
  stop: {
    ...PHRASES,
    label: "Stop strings",
    hint: "The reply ends just before any of these. Write \\n for a line break.",
  },
  banned_phrases: { ...PHRASES, label: "Banned phrases", hint: "The model backs up rather than write one of these." },
  ignore_eos: {
    as: Switch,
    label: "Ignore the end token",
    hint: "The model cannot choose to stop. Set a reply length too.",
  },
  banned_tokens: {
    as: TextField,
    placeholder: "198, 1116",
    label: "Banned tokens",
    hint: "Token ids that are never written.",
    write: (/** @type {number[]} */ ids) => ids.join(", "),
    read: (/** @type {string} */ text) =>
      items(text).every((id) => /^\s*\d{1,7}\s*$/.test(id)) ? items(text).map(Number) : undefined,
  },
  logit_bias: {
    as: TextField,
    placeholder: "198: -5, 1116: 2",
    label: "Logit bias",
    hint: "Token ids, each with a push from -100 to 100.",
    write: (/** @type {object} */ biases) =>
      Object.entries(biases)
        .map((pair) => pair.join(": "))
        .join(", "),
    read: (/** @type {string} */ text) => {
      const pairs = items(text).map((item) =>
        /^\s*(\d{1,7})\s*:\s*([-+]?\d*\.?\d+)\s*$/.exec(item)?.slice(1).map(Number),
      );
      if (pairs.every((pair) => pair && Math.abs(pair[1]) <= 100))
        return Object.fromEntries(/** @type {number[][]} */ (pairs));
    },
  },
};
