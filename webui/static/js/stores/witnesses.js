import { computed } from "@preact/signals";
import { conversations, messages } from "../services/api.js";
import { unsaved } from "../services/unsaved.js";
import { attempt } from "./notices.js";
import { NARRATOR } from "./scene.js";
import { me } from "./session.js";

/** @import { Signal } from "@preact/signals" */
/** @import { Audience, Message } from "../services/shapes.js" */
/** @import { Look } from "./scene.js" */
/** @import { Thread } from "./thread.js" */
/** @typedef {Look & { id: string }} Witness */

/** @param {string | null | undefined} person */
export const asWitness = (person) => `@${person}`;

/** @type {(audience: Audience, witness: string) => boolean} */
export const includes = ({ whisper, absent = [] }, witness) => whisper?.includes(witness) ?? !absent.includes(witness);

/** @param {Message} message Of one that I missed, the server sends only its place in the tree. */
export const isMissed = ({ audience }) => !includes(audience, asWitness(me.value));

/** Who is in a conversation, who is away, and whom the text box whispers to. */
export class Witnesses {
  #thread;
  /** @type {Signal<string[] | null>} Kept as the draft is, or after a reload a secret would be said aloud. */
  #whisper;

  whisper = computed(() => this.#whisper.value ?? []);
  away = computed(() => this.#thread.tree.conversation.value?.away ?? []);
  /** Everyone but me. */
  others = computed(() => {
    const cast = this.#thread.scene.cast.value;
    const people = this.#thread.tree.conversation.value?.members.filter(({ id }) => id !== me.value) ?? [];
    const narrator = cast.length ? [{ id: NARRATOR, name: "Narrator" }] : [];
    return /** @type {Witness[]} */ ([
      ...cast,
      ...people.map(({ id, name }) => ({ id: asWitness(id), name })),
      ...narrator,
    ]);
  });
  /** Whether anyone could be left out of what is said. */
  areSeveral = computed(
    () =>
      this.others.value.filter(({ id }) => id !== NARRATOR).length > 1 ||
      !!this.#thread.tree.conversation.value?.shared,
  );

  /** @param {Thread} thread */
  constructor(thread) {
    this.#thread = thread;
    this.#whisper = unsaved(`whisper.${thread.id}`);
  }

  /** @param {string[]} ids Those who have left the conversation are not named. */
  names(ids) {
    const everyone = [{ id: asWitness(me.value), name: "you" }, ...this.others.value];
    return everyone.filter(({ id }) => ids.includes(id)).map(({ name }) => name);
  }

  /** @param {string[]} ids With none, the text box speaks aloud again. */
  whisperTo(ids) {
    this.#whisper.value = ids.length ? ids : null;
  }

  /** @param {string} [speaker] One who is not being whispered to answers aloud. */
  ofReply(speaker) {
    const ids = this.whisper.value;
    return ids.length && [undefined, "player", ...ids].includes(speaker) ? ids : undefined;
  }

  /** @param {string} id */
  toggleAway(id) {
    const away = this.away.value;
    return this.#change({ away: away.includes(id) ? away.filter((other) => other !== id) : [...away, id] });
  }

  /** @param {string} id */
  catchUp(id) {
    return this.#change({ catch_up: id });
  }

  /** @type {(message: Message, audience: Audience) => Promise<unknown>} */
  setAudience({ id }, audience) {
    return attempt(() => messages.change(this.#thread.id, id, { audience }));
  }

  /** @param {Record<string, unknown>} change */
  #change(change) {
    return attempt(async () => {
      await this.#thread.scene.flush();
      await conversations.change(this.#thread.id, change);
    });
  }
}
