import { batch, computed, signal } from "@preact/signals";
import { conversations, messages } from "../services/api.js";
import { amend } from "./saver.js";
import { isMissed } from "./witnesses.js";

/** @import { Signal } from "@preact/signals" */
/** @import { Conversation, Message, Update } from "../services/shapes.js" */

const PAGE = 100;
const LARGEST_PAGE = 1000;
const ENOUGH = 30;

/** The part of a conversation that this tab holds, kept in step with the server's updates. */
export class Tree {
  /** @type {Map<string, Signal<Message>>} A signal each, so that a growing reply redraws nothing else. */
  #messages = new Map();
  #shape = signal(0);
  /** @type {number | undefined} */
  seq;
  conversation = signal(/** @type {Conversation | null} */ (null));
  reading = signal(/** @type {Update["reading"]} */ (null));
  waiting = signal(/** @type {Update["waiting"]} */ (null));

  /** What I may do here. A chat that is not stored yet is mine. */
  access = computed(() => this.conversation.value?.access ?? "own");

  /** The end of another branch than the room's, which only this tab is looking at. */
  privateLeaf = signal(/** @type {string | null} */ (null));
  /** Whether what I do at the end of the path reaches the conversation. */
  canAct = computed(() => this.access.value !== "read" && !this.privateLeaf.value);

  #walk = computed(() => {
    this.#shape.value;
    return this.#walkUp(this.privateLeaf.value ?? this.conversation.value?.leaf ?? null);
  });
  /** The messages to show, oldest first. A deleted one stays while its arrows lead to other branches. */
  path = computed(() =>
    this.#walk.value.path.filter(
      (each) => !each.peek().deleted || (each.peek().siblings.length > 1 && !isMissed(each.peek())),
    ),
  );
  hasOlder = computed(() => this.#walk.value.missing !== null);
  last = computed(() => this.path.value.at(-1)?.value ?? null);

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  /** @param {string | null} id */
  find(id) {
    this.#shape.value;
    return this.#messages.get(id ?? "")?.value;
  }

  /** @param {Update} update */
  async apply(update) {
    const { conversation } = update;
    const depth = update.reset ? Infinity : (this.#walk.value.path[0]?.peek().depth ?? Infinity);
    const whole = batch(() => {
      if (update.reset) {
        this.#messages.clear();
        this.privateLeaf.value = null;
      }
      this.#store(update.messages, { overwrite: true });
      for (const { message, text, reasoning = "", reasoning_seconds } of update.growth) {
        const held = this.#messages.get(message);
        if (!held) continue;
        const before = held.value;
        const grown = { content: before.content + text, reasoning: before.reasoning + reasoning };
        held.value = { ...before, ...grown, reasoning_seconds: reasoning_seconds ?? before.reasoning_seconds };
      }
      this.reading.value = update.reading;
      this.waiting.value = update.waiting;
      if (conversation && this.#gap(conversation.leaf, depth)) return false;
      if (conversation) this.conversation.value = conversation;
      return true;
    });
    if (!whole && conversation) {
      // The old path stays until the new one is here, so that a change of branch never shows a blank.
      await this.#fill(() => this.#gap(conversation.leaf, depth), PAGE);
      this.conversation.value = conversation;
    }
    this.seq = update.seq;
    if (conversation) this.#rejoinIfShared();
  }

  /**
   * Saves a change to those fields, which is made on what the server has of them.
   * @template {keyof Conversation} Name
   * @param {Name[]} names
   * @param {(base: Pick<Conversation, Name>) => Partial<Conversation>} change
   */
  save(names, change) {
    const fields = (/** @type {Conversation | null} */ conversation) =>
      /** @type {Pick<Conversation, Name>} */ (Object.fromEntries(names.map((name) => [name, conversation?.[name]])));
    const held = () => JSON.stringify(fields(this.conversation.value));
    return amend(
      async () => fields(await conversations.get(this.id)),
      async (base) => {
        const older = [held(), JSON.stringify(base)];
        const saved = fields(await conversations.change(this.id, { ...change(base), base }));
        // An update that has overtaken the answer may be newer, and if it is not, another follows.
        if (older.includes(held())) this.conversation.value &&= { ...this.conversation.value, ...saved };
      },
    );
  }

  /**
   * Resolves once the conversation is here and, if a leaf is given, its path ends there.
   * @param {string | null} [leaf]
   */
  async reaches(leaf) {
    let stop = () => {};
    await new Promise((resolve) => {
      stop = this.conversation.subscribe(
        (conversation) => conversation && [undefined, conversation.leaf].includes(leaf) && resolve(leaf),
      );
    });
    stop();
  }

  /** @param {string} through A message whose branch to show in this tab alone. */
  async showPrivately(through) {
    const branch = await messages.list(this.id, { through, limit: PAGE });
    batch(() => {
      this.#store(branch, { overwrite: false });
      this.privateLeaf.value = branch.at(-1)?.id ?? null;
      this.#rejoinIfShared();
    });
  }

  rejoin() {
    this.privateLeaf.value = null;
  }

  #rejoinIfShared() {
    const leaf = this.privateLeaf.value;
    if (leaf && this.#walkUp(this.conversation.value?.leaf ?? null).path.some((each) => each.peek().id === leaf))
      this.rejoin();
  }

  /** @param {string[]} ids Messages of any branch. */
  async load(ids) {
    const lacking = ids.filter((id) => !this.#messages.has(id));
    const found = await Promise.all(lacking.map((until) => messages.list(this.id, { until, limit: 1 })));
    this.#store(found.flat(), { overwrite: false });
  }

  loadOlder() {
    const until = this.#walk.value.missing;
    return this.#fill(() => (this.#messages.has(until ?? "") ? null : until), PAGE);
  }

  /** @param {string} id A message on the path. */
  loadBackTo(id) {
    const reached = () => this.#walk.value.path.some((message) => message.peek().id === id);
    return this.#fill(() => (reached() ? null : this.#walk.value.missing), LARGEST_PAGE);
  }

  /** @type {(next: () => string | null, limit: number) => Promise<void>} */
  async #fill(next, limit) {
    for (let until = next(); until; until = next()) {
      this.#store(await messages.list(this.id, { until, limit }), { overwrite: false });
    }
  }

  /**
   * The first message to fetch, if the path from `leaf` is short or does not reach up to `depth`.
   * @type {(leaf: string | null, depth: number) => string | null}
   */
  #gap(leaf, depth) {
    const { path, missing } = this.#walkUp(leaf);
    return path.filter((each) => !isMissed(each.peek())).length < ENOUGH || path[0].peek().depth > depth
      ? missing
      : null;
  }

  /** @param {string | null} id */
  #walkUp(id) {
    const path = [];
    for (let held = this.#messages.get(id ?? ""); held; held = this.#messages.get(id ?? "")) {
      path.push(held);
      id = held.peek().parent;
    }
    return { path: path.reverse(), missing: id };
  }

  /** @type {(list: Message[], options: { overwrite: boolean }) => void} */
  #store(list, { overwrite }) {
    for (const message of list) {
      const held = this.#messages.get(message.id);
      if (!held) this.#messages.set(message.id, signal(message));
      else if (overwrite) held.value = message;
    }
    if (list.length) this.#shape.value++;
  }
}
