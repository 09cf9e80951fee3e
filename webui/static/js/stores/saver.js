import { signal } from "@preact/signals";
import { unsaved } from "../services/unsaved.js";
import { explain } from "./notices.js";

const SAVE_AFTER_MS = 400;

/** Saves soon after the last change, one request at a time, and keeps what failed for the next try. */
export class Saver {
  #save;
  #dirty = false;
  #timer = 0;
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();
  /** Why the last save failed. */
  problem = signal("");

  /** @param {() => Promise<unknown>} save */
  constructor(save) {
    this.#save = save;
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
    const result = this.#queue.then(action);
    this.#queue = result.catch(() => {});
    return result;
  }
}

/**
 * Changes to some fields of a thing. This tab keeps them until the server has them.
 * @template T
 */
export class Changes extends Saver {
  /**
   * @param {Parameters<typeof unsaved>[0]} key
   * @param {(changes: Partial<T>) => Promise<unknown>} send
   */
  constructor(key, send) {
    super(async () => {
      const sent = this.unsaved.value;
      await send(sent ?? {});
      if (this.unsaved.value === sent) this.unsaved.value = null;
    });
    /** @type {import("@preact/signals").Signal<Partial<T> | null>} */
    this.unsaved = unsaved(key);
  }

  /** @param {Partial<T>} change */
  add(change) {
    this.unsaved.value = { ...this.unsaved.value, ...change };
    this.schedule();
  }

  /** Saves those that were left by a reload or an outage. */
  resume() {
    if (this.unsaved.peek()) this.schedule();
  }
}
