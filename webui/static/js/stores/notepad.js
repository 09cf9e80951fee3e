import { batch, computed, signal } from "@preact/signals";
import { messages } from "../services/api.js";
import { newId } from "../services/http.js";
import { attempt, notify } from "./notices.js";

/** @import { Thread } from "./thread.js" */
/** @typedef {{ id: string, before: string, after: string }} Run A continuation that this tab asked for. */

const TYPING_PAUSE_MS = 1000;
const WATCH_MS = 500; // as often as the server saves the text
const MOST_UNDOS = 200;

/** A free-text document that the model continues. Its text is the thread's draft. */
export class Notepad {
  #thread;
  #typedAt = 0;
  #watching = 0;
  #run = signal(/** @type {Run | null} */ (null));
  #reply = computed(() => this.#thread.tree.find(this.#run.value?.id ?? null));
  past = signal(/** @type {string[]} */ ([]));
  future = signal(/** @type {string[]} */ ([]));

  /** The text in three parts. The middle one is what the model wrote last, until the next edit. */
  parts = computed(() => {
    const run = this.#run.value;
    if (!run) return [this.#thread.draft.current.value.content, "", ""];
    return [run.before, this.#reply.value?.content ?? "", run.after];
  });
  text = computed(() => this.parts.value.join(""));
  writing = computed(() => {
    const own = this.#run.value !== null && (this.#reply.value?.status ?? "writing") === "writing";
    return own || this.#thread.replying.value;
  });

  /** @param {Thread} thread */
  constructor(thread) {
    this.#thread = thread;
  }

  /** The server saves the text while the model writes, and a tab that did not ask for it follows those saves. */
  follow() {
    const { draft } = this.#thread;
    let wrote = false;
    const stops = [
      this.writing.subscribe((writing) => {
        const error = wrote && !writing && this.#reply.value?.error;
        if (error) notify({ text: error, error: true });
        if (wrote && !writing && this.#run.value) draft.noteSaved(this.text.value);
        if (wrote && !writing) attempt(() => draft.sync());
        clearTimeout(this.#watching);
        if (writing && !this.#run.value) this.#watch();
        wrote = writing;
      }),
      draft.current.subscribe(({ content }) => {
        if (!this.writing.value && content !== this.text.value) this.#run.value = null;
      }),
    ];
    return () => {
      for (const stop of stops) stop();
      clearTimeout(this.#watching);
      this.#watching = 0;
    };
  }

  #watch() {
    const timer = setTimeout(async () => {
      await this.#thread.draft.sync().catch(() => {}); // the top bar tells of a lost link
      if (this.#watching === timer && this.writing.value) this.#watch();
    }, WATCH_MS);
    this.#watching = timer;
  }

  /** @param {string} text */
  type(text) {
    if (this.#run.value || Date.now() - this.#typedAt > TYPING_PAUSE_MS) this.#mark();
    this.#typedAt = Date.now();
    this.#set(text);
  }

  undo() {
    this.#move(this.past, this.future);
  }

  redo() {
    this.#move(this.future, this.past);
  }

  /** @param {number} cursor */
  async continueFrom(cursor) {
    if (this.writing.value) return;
    const text = this.text.value;
    const run = { id: newId(), before: text.slice(0, cursor), after: text.slice(cursor) };
    const { id, draft, settings } = this.#thread;
    this.#mark();
    this.#run.value = run;
    const started = await attempt(async () => {
      await Promise.all([draft.sync().then(() => draft.flush()), settings.flush()]);
      if (draft.current.value.content === text) return messages.reply(id, { ...run, base: draft.version });
      notify({ text: "The notepad has changed on another device. Place the cursor, and continue again." });
    });
    if (started) return;
    this.past.value = this.past.value.slice(0, -1);
    this.#run.value = null;
  }

  #mark() {
    this.past.value = [...this.past.value.slice(-MOST_UNDOS), this.text.value];
    this.future.value = [];
  }

  /** @type {(from: Notepad["past"], to: Notepad["past"]) => void} */
  #move(from, to) {
    const text = from.value.at(-1);
    if (text === undefined || this.writing.value) return;
    from.value = from.value.slice(0, -1);
    to.value = [...to.value, this.text.value];
    this.#typedAt = 0;
    this.#set(text);
  }

  /** @param {string} content */
  #set(content) {
    batch(() => {
      this.#run.value = null;
      this.#thread.draft.edit({ content });
    });
  }
}
