import { computed, signal } from "@preact/signals";
import { conversations, messages } from "../services/api.js";
import { newId, Refusal } from "../services/http.js";
import { namesTemporary } from "../services/temporary.js";
import { ChosenModel } from "./chosen-model.js";
import { oneAtATime } from "./clicks.js";
import { Draft } from "./draft.js";
import { Edit } from "./edit.js";
import { Memory } from "./memory.js";
import { attempt, dismissErrors, notify } from "./notices.js";
import { mayChange } from "./room.js";
import { opening } from "./route.js";
import { Scene } from "./scene.js";
import { Display } from "./scripts.js";
import { Settings } from "./settings.js";
import { Tree } from "./tree.js";
import { Witnesses } from "./witnesses.js";

/** @import { Draft as Content, Message } from "../services/shapes.js" */

/** An open conversation, and all that can be done in it. Changes come back as updates to its tree. */
export class Thread {
  /** Sending the same draft again uses the same ids, so an answer that was lost makes no double. */
  #lastTry = { draft: /** @type {Content | null} */ (null), id: "", reply: "" };
  /** Why it could not be opened. */
  failure = signal("");
  /** Where the transcript should scroll to: a message, or the end for null. */
  target = signal({ message: /** @type {string | null} */ (null) });
  /** The alternatives that are shown side by side. */
  compared = signal(/** @type {string[]} */ ([]));

  /** @param {string | null} id Null for a new chat, which is stored with its first message. */
  constructor(id) {
    this.id = id ?? newId();
    this.stored = signal(id !== null);
    this.isTemporary = namesTemporary(id);
    this.tree = new Tree(this.id);
    this.draft = Draft.of(id);
    this.edit = new Edit(this.id);
    this.settings = new Settings(this);
    this.model = new ChosenModel(this);
    /** The draft has a picture, and the model cannot see. */
    this.unseen = computed(() => this.model.isTextOnly.value && this.draft.hasPicture.value);
    this.scene = new Scene(this);
    this.memory = new Memory(this);
    this.display = new Display(this.tree);
    this.witnesses = new Witnesses(this);
    const { tree } = this;
    /** Whether this tab has its settings and its scene: it began here, or the server has sent it. */
    this.known = computed(() => id === null || tree.conversation.value !== null);
    this.replying = computed(() => tree.last.value?.status === "writing" || !!tree.conversation.value?.replying);
  }

  send = oneAtATime(async () => {
    if (!(await this.draft.attached()) || this.draft.empty.value || this.unseen.value) return;
    await this.#write(async () => {
      await this.draft.submit((draft) => this.#deliver(draft));
      if (!this.stored.value) this.#markStored();
    });
  });

  /** Stores a new chat ahead of its first message. */
  async store() {
    if (this.stored.value) return;
    const created = await conversations.create({ id: this.id, settings: this.settings.chosen.value });
    this.tree.conversation.value ??= created; // the socket says nothing of a chat that has been left meanwhile
    if (!this.stored.value) this.#markStored();
  }

  #markStored() {
    this.draft.moveTo(this.id);
    this.settings.markStored();
    this.scene.markStored();
    this.stored.value = true;
  }

  /** @param {Content} draft */
  async #deliver(draft) {
    if (this.#lastTry.draft !== draft) this.#lastTry = { draft, id: newId(), reply: newId() };
    const { id, reply } = this.#lastTry;
    const isNew = !this.stored.value;
    if (isNew) await conversations.create({ id: this.id, settings: this.settings.chosen.value });
    try {
      await messages.add(this.id, { ...draft, base: this.draft.version, id, reply, ...this.#voice() });
    } catch (error) {
      if (isNew && error instanceof Refusal) await conversations.destroy(this.id).catch(() => {});
      throw error;
    }
  }

  /** Sends a text that is not the draft, which stays. */
  say = oneAtATime((/** @type {string} */ content) =>
    this.#write(async () => {
      await this.store();
      await messages.add(this.id, { id: newId(), content, base: "", reply: newId(), ...this.#voice() });
    }),
  );

  #voice() {
    return { speaker: this.scene.speaker.value, whisper: this.witnesses.whisper.value };
  }

  /**
   * Asks for a reply at the end, or in place of another.
   * @type {(how?: { replaces?: string, prefix?: string, token?: { index: number, id: number }, speaker?: string,
   *   turns?: number, direction?: string, versions?: number }) => Promise<unknown>}
   */
  reply = oneAtATime((how = {}) =>
    this.#write(async () => {
      const whisper = how.replaces ? undefined : this.witnesses.ofReply(how.speaker);
      const { id, siblings } = await messages.reply(this.id, { id: newId(), whisper, ...how });
      if ((how.versions ?? 1) > 1) this.compare(siblings.slice(siblings.indexOf(id)));
    }),
  );

  /** @param {Message} message */
  mayRegenerate(message) {
    return (message.role === "assistant" || !!message.model) && mayChange(this, message);
  }

  /** @param {string[]} ids */
  compare(ids) {
    this.compared.value = ids;
  }

  /** @param {Message} message */
  continue(message) {
    return this.#write(() => messages.continue(this.id, message.id));
  }

  stop() {
    return attempt(() => messages.stop(this.id));
  }

  /** @type {(message: Message, content: string) => Promise<unknown>} */
  askAgain({ id, attachments }, content) {
    return this.#write(() =>
      messages.add(this.id, { id: newId(), content, attachments, replaces: id, reply: newId() }),
    );
  }

  /** @type {(message: Message, content: string) => Promise<unknown>} */
  correct({ id, attachments }, content) {
    return attempt(async () => {
      await messages.add(this.id, { id: newId(), content, attachments, replaces: id, keep_later: true });
      this.tree.rejoin();
      return true;
    });
  }

  /** @type {(message: Message, step: number) => Promise<void>} */
  async step({ id, siblings }, step) {
    const next = siblings[siblings.indexOf(id) + step];
    if (next) await this.show(next);
  }

  /**
   * Past the last alternative of the model’s latest reply, it asks for another.
   * @type {(message: Message, step: number) => Promise<unknown>}
   */
  swipe(message, step) {
    const { id, siblings, model } = message;
    const isAtEnd = step > 0 && id === siblings.at(-1) && id === this.tree.conversation.value?.leaf;
    const isDue = isAtEnd && model && !this.replying.value && this.mayRegenerate(message);
    return isDue ? this.reply({ replaces: id }) : this.step(message, step);
  }

  /** @param {string} id A message whose branch to show: to everyone, if I may. */
  show(id) {
    return this.tree.canAct.value ? this.select(id) : attempt(() => this.tree.showPrivately(id));
  }

  /** @param {string} select A message whose branch to show to everyone. */
  select(select) {
    return attempt(() => conversations.change(this.id, { select }));
  }

  /** @param {Message} message */
  toggleHidden({ id, hidden }) {
    return attempt(() => messages.change(this.id, id, { hidden: !hidden }));
  }

  /** @param {Message} message */
  async remove({ id }) {
    const mark = (/** @type {boolean} */ deleted) => attempt(() => messages.change(this.id, id, { deleted }));
    if (await mark(true)) notify({ text: "Message deleted.", undo: () => mark(false) });
  }

  fork = opening((/** @type {Message} */ { id }) => conversations.fork(this.id, { id: newId(), message: id }));

  /** @param {Message} message */
  tokens({ id }) {
    return messages.tokens(this.id, id);
  }

  /** @param {{ speaker?: string, message?: string }} which */
  async prompt(which) {
    await this.settings.flush();
    await this.scene.flush();
    return conversations.prompt(this.id, which);
  }

  /** @param {string} message On any branch, and however far back. In a room, nobody else is moved. */
  reveal(message) {
    return attempt(async () => {
      await this.tree.reaches();
      if (this.tree.conversation.value?.shared) await this.tree.showPrivately(message);
      else await this.tree.reaches((await conversations.change(this.id, { select: message })).leaf);
      await this.tree.loadBackTo(message);
      this.target.value = { message };
    });
  }

  showEnd() {
    this.target.value = { message: null };
  }

  /**
   * Starts a reply, under the settings as they are shown.
   * @param {() => Promise<unknown>} start
   */
  #write(start) {
    dismissErrors(); // one that still holds will come again
    return attempt(async () => {
      await this.scene.flush();
      await this.settings.prepareForReply();
      await start();
      this.tree.rejoin();
      this.showEnd();
      return true;
    });
  }
}
