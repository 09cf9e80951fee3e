// Which of a character's expression pictures suits what they have just said.

import { withoutMarkup } from "./markup-syntax.js";

// SillyTavern's labels, in families. A card that lacks a label shows another of its family, the first for choice.
// After each label come the words that give it away, which match with their usual endings.
const FAMILIES = [
  {
    joy: "happy happily smile grin beam delight cheerful glad joyful",
    amusement: "laugh chuckle giggle snicker smirk amuse tease playful wink haha",
    excitement: "excite thrill eager bounce squeal",
    pride: "proud smug triumphant boast",
    relief: "relieve phew",
    gratitude: "thank grateful",
    optimism: "hopeful optimistic",
    approval: "nod approve",
    admiration: "admire awe impress marvel",
  },
  {
    love: "kiss adore embrace hug cuddle darling tenderly",
    caring: "gently comfort soothe reassure",
    desire: "longing yearn crave seductive",
  },
  {
    sadness: "sad tears tearful cry cries cried unhappy sorrow sniffle",
    grief: "sob weep wept grieve mourn",
    disappointment: "sigh disappoint slump pout",
    remorse: "sorry regret apologise apologize guilt guilty",
  },
  {
    anger: "angry angrily furious fury rage glare snarl growl shout yell slam",
    annoyance: "annoy irritate scowl huff grumble scoff",
    disapproval: "frown disapprove stern",
    disgust: "grimace revolt sneer gag",
  },
  {
    fear: "afraid scare terrify terrified terror frighten tremble scream panic flinch",
    nervousness: "nervous anxious worry worried fidget uneasy gulp",
  },
  { embarrassment: "embarrass blush fluster stammer shy sheepish" },
  { surprise: "gasp startle shock astonish stun", realization: "realise realize dawn" },
  { confusion: "confuse puzzle baffle bewilder huh", curiosity: "curious intrigue peer" },
];
const NEUTRAL = ["neutral", "default", "normal"];
const NEGATED = /(?:\b(?:not|never|no|without)|n['’]t)\s+(?:\S+\s+)?$/i;
const LAST_CHARACTERS = 2000;

/** @param {string} word */
const stem = (word) =>
  word
    .toLowerCase()
    .replace(/(?<=.{3})(?:ingly|edly|ing|ed|ly|es|s)$/, "")
    .replace(/(.)\1$|e$/, "$1");

/** @type {Map<string, string>} */
const LABELS = new Map(
  FAMILIES.flatMap((family) => Object.entries(family)).flatMap(([label, words]) =>
    [label, ...words.split(" ")].map((word) => [stem(word), label]),
  ),
);

/** @param {string} name A picture's, such as "joy-2" or "Ann_angry". */
const stemsOf = (name) => (name.match(/\p{L}+/gu) ?? []).map(stem);

/**
 * The last word with a feeling in it decides. A picture's own name counts as one, whatever its language.
 * @template {{ name: string }} Picture
 * @param {string} text
 * @param {Picture[]} pictures
 * @returns {Picture | undefined}
 */
export function chooseExpression(text, pictures) {
  const named = pictures.map((picture) => ({ picture, word: stemsOf(picture.name).at(-1) ?? "" }));
  const showing = (/** @type {string} */ label) => named.find(({ word }) => LABELS.get(word) === label);
  const end = withoutMarkup(text).slice(-LAST_CHARACTERS);
  for (const { 0: found, index } of [...end.matchAll(/\p{L}+/gu)].reverse()) {
    const word = stem(found);
    const label = LABELS.get(word);
    const family = label ? [label, ...Object.keys(FAMILIES.find((each) => label in each) ?? {})] : [];
    const best = named.find((each) => each.word === word) ?? family.map(showing).find(Boolean);
    if (best && !NEGATED.test(end.slice(Math.max(0, index - 40), index))) return best.picture;
  }
  return named.find(({ word }) => NEUTRAL.includes(word))?.picture;
}
