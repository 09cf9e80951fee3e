import { signal } from "@preact/signals";
import { Refusal } from "../services/http.js";
import { unsaved } from "../services/unsaved.js";
import { explain } from "./notices.js";

/** @import { Signal } from "@preact/signals" */
/** @typedef {Parameters<typeof unsaved>[0]} Key */

const SAVE_AFTER_MS = 400;

/**
 * Writes a change that is made on what the server has. If another tab gets in between, it is made again on that.
 * @type {<Base, Answer>(read: () => Promise<Base>, write: (base: Base) => Promise<Answer>) => Promise<Answer>}
 */
export async function amend(read, write) {
  for (let base = await read(); ; ) {
    try {
      return await write(base);
    } catch (error) {
      if (!(error instanceof Refusal && error.code === "conflict")) throw error;
      const latest = await read();
      if (JSON.stringify(latest) === JSON.stringify(base)) throw error; // the conflict is with something else
      base = latest;
    }
  }
}

/** Saves soon after the last change, one request at a time, and keeps what failed for the next try. */
export class Saver {
  /** @type {Map<string, { last: Promise<unknown> }>} A thing that is opened again has a new saver, which must not overtake the old. */
  static #queues = new Map();
  #save;
  #dirty = false;
  #timer = 0;
  #queue = { last: /** @type {Promise<unknown>} */ (Promise.resolve()) };
  /** Why the last save failed. */
  problem = signal("");

  /** @param {() => Promise<unknown>} save */
  constructor(save) {
    this.#save = save;
  }

  /** @param {string} key Savers with the same one take turns. */
  joinQueue(key) {
    this.#queue = Saver.#queues.get(key) ?? this.#queue;
    Saver.#queues.set(key, this.#queue);
  }

  schedule() {
    this.#dirty = true;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.flush().catch(() => {}), SAVE_AFTER_MS);
  }

  /** Resolves once every change so far is saved. */
  flush() {
    return this.exclusively(async () => {
      if (!this.#dirty) return;
      this.#dirty = false;
      try {
        await this.#save();
        this.problem.value = "";
      } catch (error) {
        this.#dirty = true;
        this.problem.value = explain(error);
        throw error;
      }
    });
  }

  /**
   * Runs a request that must not cross with a save.
   * @template T
   * @param {() => Promise<T>} action
   */
  exclusively(action) {
    const result = this.#queue.last.then(action);
    this.#queue.last = result.catch(() => {});
    return result;
  }
}

/**
 * Changes to some fields of a thing. This tab keeps them until the server has them.
 * @template T
 */
export class Changes extends Saver {
  /** @type {Signal<Signal<Partial<T> | null>>} The inner one is replaced when they move. */
  #unsaved;

  /**
   * @param {Key} key
   * @param {(changes: Partial<T>) => Promise<unknown>} send
   */
  constructor(key, send) {
    super(async () => {
      const sent = this.unsaved.value;
      if (sent) await send(sent);
      if (this.unsaved.value === sent) this.unsaved.value = null;
    });
    this.#unsaved = signal(unsaved(key));
    this.joinQueue(key);
  }

  get unsaved() {
    return this.#unsaved.value;
  }

  /** @param {Partial<T>} change */
  add(change) {
    this.unsaved.value = { ...this.unsaved.value, ...change };
    this.schedule();
  }

  /** Saves those that were left by a reload or an outage. */
  resume() {
    if (this.#unsaved.peek().peek()) this.schedule();
  }

  /** @param {Key} key Of the conversation that a new chat has become, so that the next one starts afresh. */
  moveTo(key) {
    const [before, after] = [this.unsaved, unsaved(key)];
    after.value = before.value;
    this.#unsaved.value = after;
    before.value = null;
    this.joinQueue(key);
    this.resume();
  }
}
