import { computed, signal } from "@preact/signals";
import { conversations } from "../services/api.js";
import { newId } from "../services/http.js";
import { memory } from "../services/memory.js";
import { unsaved } from "../services/unsaved.js";
import { attempt, notify } from "./notices.js";
import { opening } from "./route.js";
import { isManaged } from "./session.js";

/** @import { Signal } from "@preact/signals" */
/** @import { Change } from "../services/memory.js" */
/** @import { Message, Panel, ShownEntry } from "../services/shapes.js" */
/** @import { Thread } from "./thread.js" */
/** @typedef {Omit<ShownEntry, "standing"> & { standing: ShownEntry["standing"] | "replaced" }} Entry */

export const NEW_FACT = "new";
const UNPLACED = { text: "", edited: false, message: null, first: 0, last: 0 };

export const isSceneBreak = (/** @type {Message} */ { role, speaker, deleted }) =>
  role === "system" && speaker === "break" && !deleted;

/** A conversation's chapters and pinned facts. A change comes back as an update to the conversation. */
export class Memory {
  #thread;
  #chosen = signal(/** @type {string | undefined} */ (undefined));
  /** @type {Map<string, { entry: Entry, speaker?: string }>} Every chapter that has been shown, by id. */
  #seen = new Map();
  /** The chapters that the model is writing again. */
  rewriting = signal(/** @type {string[]} */ ([]));

  isMine = computed(() => this.#thread.tree.access.value === "own" && !isManaged.value);
  /** Whose memory is shown, where the characters may know different things. */
  speaker = computed(() => {
    const ids = this.#thread.scene.cast.value.map(({ id }) => id);
    return ids.find((id) => id === this.#chosen.value) ?? ids[0];
  });

  /** @param {Thread} thread */
  constructor(thread) {
    this.#thread = thread;
    /** @type {Signal<Record<string, string> | null>} By entry. They outlast the panel, which a slip can close. */
    this.typed = unsaved(`edit.memory.${thread.id}`);
  }

  /** @param {string} speaker */
  choose(speaker) {
    this.#chosen.value = speaker;
  }

  async fetch() {
    const speaker = this.speaker.value;
    const panel = await memory.show(this.#thread.id, speaker);
    for (const entry of panel.chapters) this.#seen.set(entry.id, { entry, speaker });
    return panel;
  }

  /**
   * With any that has been folded or set apart while it was being edited.
   * @param {Panel} panel
   */
  chaptersOf({ facts, chapters }) {
    const listed = new Set([NEW_FACT, ...[...facts, ...chapters].map(({ id }) => id)]);
    const replaced = Object.keys(this.typed.value ?? {}).flatMap((id) => {
      const { entry, speaker } = this.#seen.get(id) ?? { entry: { ...UNPLACED, id }, speaker: this.speaker.value };
      return listed.has(id) || speaker !== this.speaker.value ? [] : [{ ...entry, standing: "replaced" }];
    });
    return /** @type {Entry[]} */ ([...chapters, ...replaced]).sort((one, other) => one.first - other.first);
  }

  /** @type {(id: string, text: string | null) => void} Null ends the edit. */
  type(id, text) {
    const { [id]: _, ...others } = this.typed.value ?? {};
    const typed = text === null ? others : { ...others, [id]: text };
    this.typed.value = Object.keys(typed).length ? typed : null;
  }

  /** @param {{ text?: string, message?: string }} fact */
  pin(fact) {
    return attempt(() => memory.pin(this.#thread.id, { id: newId(), ...fact }).then(() => true));
  }

  /** @param {Message} message */
  async pinMessage({ id }) {
    const isOn = this.#thread.settings.current.value.summarize;
    if (await this.pin({ message: id })) notify({ text: isOn ? "Pinned to memory." : "Pinned, but memory is off." });
  }

  /** @type {(entry: Entry, change: Change) => Promise<boolean | undefined>} */
  change({ id }, change) {
    return attempt(() => memory.change(this.#thread.id, id, change, this.speaker.value).then(() => true));
  }

  /** @param {Entry} entry */
  async rewrite(entry) {
    this.rewriting.value = [...this.rewriting.value, entry.id];
    const isDone = await attempt(() => memory.rewrite(this.#thread.id, entry.id, this.speaker.value).then(() => true));
    this.rewriting.value = this.rewriting.value.filter((id) => id !== entry.id);
    if (isDone && entry.text)
      notify({ text: "Chapter rewritten.", undo: () => this.change(entry, { text: entry.text }) });
  }

  /** @param {Entry} entry */
  remove({ id }) {
    return attempt(() => memory.remove(this.#thread.id, id, this.speaker.value));
  }

  goOnInNewScene = opening(async () => {
    const { id, tree, scene, settings } = this.#thread;
    await scene.flush();
    await settings.flush();
    return conversations.fork(id, { id: newId(), message: tree.last.value?.id ?? "", new_scene: true });
  });
}
