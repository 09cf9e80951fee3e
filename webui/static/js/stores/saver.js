const SAVE_AFTER_MS = 400;

/** Saves soon after the last change, one request at a time, and keeps what failed for the next try. */
export class Saver {
  #save;
  #dirty = false;
  #timer = 0;
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();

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
      await this.#save().catch((error) => {
        this.#dirty = true;
        throw error;
      });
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
