// A person's own regex scripts, and what a scene's scripts make of its messages.

import { batch, computed, signal } from "@preact/signals";
import { scripts as api } from "../services/story.js";
import { libraryRevision } from "./library.js";
import { attempt, notify } from "./notices.js";
import { Saver } from "./saver.js";

/** @import { Signal } from "@preact/signals" */
/** @import { Content, Message, ScriptSource, ShownText } from "../services/shapes.js" */
/** @import { Tree } from "./tree.js" */
/** @typedef {{ asked: string, answer: Signal<{ given: string, shown: string } | null> }} Slot */

const PAUSE_MS = 150; // between requests, while a reply grows
const MOST_TEXTS = 200;
/** @type {Record<string, ScriptSource>} */
const SOURCES = { user: "player", assistant: "character", system: "narrator" };

export const ownScripts = signal(/** @type {Content[] | null} */ (null));

/** @type {Map<Content, string>} Each script as the server had it when this tab last looked, since they have no ids. */
let seen = new Map();

/** @param {Content} script */
const asJson = (script) => JSON.stringify(script);

/** @type {(shown: Content[], stored: Content[]) => [Content, string][]} */
const paired = (shown, stored) => shown.map((each, index) => [each, asJson(stored[index])]);

/**
 * The list is saved whole, so what another device has added, changed or deleted meanwhile is taken over first.
 * One that has gone stays on show, or the rows would move under the one that is being typed in.
 */
async function saveScripts() {
  const stored = await api.list();
  const [before, now] = [new Set(seen.values()), new Set(stored.map(asJson))];
  const gone = new Map([...seen].filter(([, json]) => !now.has(json)));
  const added = stored.filter((each) => !before.has(asJson(each)));
  seen = new Map([...seen, ...paired(added, added)]);
  ownScripts.value = [...(ownScripts.value ?? []), ...added];
  const kept = ownScripts.value.filter((each) => !gone.has(each));
  await api.save(kept);
  seen = new Map([...gone, ...paired(kept, await api.list())]); // with their defaults filled in
}

const saver = new Saver(async () => {
  await attempt(saveScripts);
  libraryRevision.value++;
});

export async function loadScripts() {
  await saver.flush();
  const stored = await attempt(api.list);
  if (stored) seen = new Map(paired(stored, stored));
  ownScripts.value = stored ?? null;
}

/** @param {Content[]} scripts */
export function changeScripts(scripts) {
  ownScripts.value = scripts;
  saver.schedule();
}

/** The server runs the scripts, where a pattern has limits on its time. Until it answers, a text shows as it is. */
export class Display {
  #tree;
  /** @type {Map<string, Slot>} */
  #slots = new Map();
  /** @type {Map<Slot, ShownText>} */
  #wanted = new Map();
  #isAsking = false;
  #told = new Set();
  #known = signal({ version: "", depths: /** @type {number[] | null} */ ([]) });
  #lastDepth = computed(() => this.#tree.last.value?.depth ?? 0);
  /** Changes whenever the scripts may have. It is empty outside a scene. */
  #version = computed(() => {
    const { scene, settings, persona } = this.#tree.conversation.value ?? {};
    const cast = scene?.cast.map(({ character }) => character);
    return scene ? JSON.stringify([libraryRevision.value, cast, persona, settings?.layout?.scripts]) : "";
  });

  /** @param {Tree} tree */
  constructor(tree) {
    this.#tree = tree;
  }

  /** @type {(message: Message, field: "content" | "reasoning") => string} */
  text(message, field) {
    const [text, version, { depths, ...known }] = [message[field], this.#version.value, this.#known.value];
    if (!text || !version || (!depths && known.version === version)) return text;
    const { id, speaker, created, role } = message;
    const slot = this.#slots.get(id + field) ?? { asked: "", answer: signal(null) };
    this.#slots.set(id + field, slot);
    const depth = Math.max(this.#lastDepth.value - message.depth, 0);
    const question = [version, depths?.filter((limit) => limit <= depth).length, text].join();
    if (slot.asked !== question) {
      slot.asked = question;
      const source = field === "reasoning" ? field : SOURCES[role];
      this.#wanted.set(slot, { text, source, message: id, speaker, depth, created });
      this.#ask();
    }
    const answer = slot.answer.value;
    const serves = answer && answer.shown !== answer.given && text.startsWith(answer.given);
    return serves ? answer.shown : text;
  }

  async #ask() {
    if (this.#isAsking) return;
    this.#isAsking = true;
    await null; // the other messages of this drawing join the request
    while (this.#wanted.size) {
      const [version, asked] = [this.#version.peek(), [...this.#wanted].slice(0, MOST_TEXTS)];
      for (const [slot] of asked) this.#wanted.delete(slot);
      const texts = asked.map(([, text]) => text);
      const answer = await api.display(this.#tree.id, texts).catch(() => null);
      batch(() => {
        for (const [index, [slot, { text }]] of asked.entries()) {
          if (answer) slot.answer.value = { given: text, shown: answer.texts[index] };
          else slot.asked = ""; // so it is asked for again when it is next drawn
        }
        const known = answer && { version, depths: answer.depths };
        if (known && JSON.stringify(known) !== JSON.stringify(this.#known.peek())) this.#known.value = known;
      });
      for (const text of answer?.problems ?? []) {
        if (!this.#told.has(text)) notify({ text, error: true });
        this.#told.add(text);
      }
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    }
    this.#isAsking = false;
  }
}
