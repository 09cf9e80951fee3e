// The settings of a lorebook's entry, by the fold that they stand in.

import { Choice, NumberField, Switch } from "../ui/fields.js";
import { LineField, ROLES, TagsField, WHOLE_NUMBER } from "./fields.js";
import { KeysField } from "./keys.js";

/** @typedef {{ as: unknown, label: string, hint: string } & Record<string, unknown>} Setting */

/** @type {(label: string, hint: string) => Setting} */
const flag = (label, hint) => ({ as: Switch, label, hint });
/** @type {(label: string, hint: string, more?: object) => Setting} */
const number = (label, hint, more) => ({ as: NumberField, label, hint, ...WHOLE_NUMBER, ...more });
/** @type {(label: string, hint: string, names: Record<string, string>) => Setting} */
const choice = (label, hint, names) => ({ as: Choice, label, hint, choices: Object.entries(names) });

const ANY_NUMBER = { whole: false, min: -1e15, max: 1e15 };

export const ENTRY_DEFAULTS = {
  enabled: true,
  logic: "any",
  order: 100,
  position: "before_character",
  depth: 4,
  role: "system",
  probability: 100,
  sticky: 0,
  cooldown: 0,
  delay: 0,
  group_weight: 100,
};

/** @type {Record<string, Record<string, Setting>>} */
export const ENTRY_FOLDS = {
  Matching: {
    secondary_keys: { as: KeysField, label: "Secondary keys", hint: "They narrow a match." },
    logic: choice("Logic", "What must hold of the secondary keys.", {
      any: "Any is there",
      all: "All are there",
      none: "None is there",
      not_all: "Not all are there",
    }),
    use_regex: flag("Keys are patterns", "Reads every key as a regular expression."),
    case_sensitive: flag("Match case", "“Rose” no longer matches “rose”."),
    whole_words: flag("Whole words", "“ash” no longer matches “flash”."),
    scan_depth: number("Scan depth", "How many recent messages are searched.", { placeholder: "The book’s" }),
    by_meaning: flag("Match by meaning", "Also fires, with no key, when a recent message is about its text."),
  },
  "Also search for keys in": {
    in_persona: flag("Your persona", "Its description."),
    in_description: flag("The card’s description", "Of the character who speaks, as for those below."),
    in_personality: flag("The card’s personality", ""),
    in_scenario: flag("The scenario", ""),
    in_depth_prompt: flag("The card’s depth prompt", ""),
    in_creator_notes: flag("The card’s notes", ""),
  },
  "Who is given it": {
    characters: { as: TagsField, label: "Characters", hint: "Names, with commas between them. Empty is everyone." },
    character_tags: { as: TagsField, label: "Characters’ tags", hint: "Only those with one of these." },
    exclude_characters: flag("Everyone but these", "Turns the two lists round."),
  },
  Placing: {
    position: choice(
      "Position",
      "Lore that comes and goes is put near the end, unless it is at a depth or the scene says otherwise.",
      {
        before_character: "Before the characters",
        after_character: "After the characters",
        before_examples: "Before the examples",
        after_examples: "After the examples",
        before_note: "Before the author’s note",
        after_note: "After the author’s note",
        depth: "At a depth",
      },
    ),
    depth: number("Depth", "At a depth: how many messages come after it."),
    role: { as: Choice, label: "Said by", hint: "At a depth: whose words it is taken for.", choices: ROLES },
    order: number("Order", "A higher one stands later.", ANY_NUMBER),
    priority: number("Priority", "The lowest is dropped first from a full budget.", {
      ...ANY_NUMBER,
      placeholder: "Its order",
    }),
    ignore_budget: flag("Ignore the budget", "Goes in even when the budget is spent."),
  },
  "Chance and timing": {
    probability: number("Probability", "The chance, in percent, that a match counts.", { whole: false, max: 100 }),
    sticky: number("Sticky", "Stays for this many messages once it has fired."),
    cooldown: number("Cooldown", "Then rests for this many."),
    delay: number("Delay", "Waits until the story has this many."),
    group: { as: LineField, label: "Group", hint: "Of the entries in one group, only one fires." },
    group_weight: number("Weight in the group", "A higher one is picked more often.", { whole: false }),
    group_override: flag("Wins in the group", "Goes before the others, whatever their weight."),
    group_scoring: flag("Scored in the group", "Drops out if another entry has more keys that match."),
  },
  Recursion: {
    exclude_recursion: flag("Only messages set it off", "Keys in other entries do not count."),
    only_recursion: flag("Only other entries set it off", "Keys in messages do not count."),
    prevent_recursion: flag("Sets off no others", "Its text is not searched for keys."),
  },
};
