import { computed, signal } from "@preact/signals";
import { conversations } from "../services/api.js";
import { newId, Refusal } from "../services/http.js";
import { scenes } from "../services/story.js";
import { unsaved } from "../services/unsaved.js";
import { oneAtATime } from "./clicks.js";
import { attempt, notify } from "./notices.js";
import { navigate } from "./route.js";
import { Saver } from "./saver.js";

/** @import { Signal } from "@preact/signals" */
/** @import { CastMember, Participant, Scene as Values, Stage } from "../services/shapes.js" */
/** @import { Thread } from "./thread.js" */
/** @typedef {{ name: string, portrait?: string | null, colour?: string }} Look */

export const NARRATOR = "narrator";

/** @type {Values} */
const BARE = {
  cast: [],
  order: "model",
  scenario: "",
  note: { text: "", depth: 0, role: "system" },
  lorebooks: [],
  lore_placement: "end",
  lore_budget: null,
  scan_depth: 2,
  background: null,
  began: 0,
  variables: {},
  imported_until: 0,
};
const joining = (/** @type {string} */ character) => ({ character, colour: null, muted: false });

export const playStarter = oneAtATime(() => attempt(async () => navigate(`/c/${(await scenes.starter(newId())).id}`)));

export const startScene = oneAtATime((/** @type {string[]} */ characters) => {
  const scene = { ...BARE, cast: characters.map(joining) };
  return attempt(async () => navigate(`/c/${(await conversations.create({ id: newId(), scene })).id}`));
});

/** A conversation's cast, lore and note. A change shows at once and is saved soon after. */
export class Scene {
  #thread;
  /** @type {Signal<{ scene?: Values, persona?: string | null } | null>} */
  #changed;
  #saver = new Saver(() => this.#save());
  #shown = computed(() => ({ ...this.#thread.tree.conversation.value, ...this.#changed.value }));
  #players = signal(/** @type {Participant[]} */ ([]));
  #speaker = signal(/** @type {string | undefined} */ (undefined));

  stage = signal(/** @type {Stage} */ ({ background: null, pictures: [] }));
  exists = computed(() => !!this.#shown.value.scene);
  current = computed(() => this.#shown.value.scene ?? BARE);
  persona = computed(() => this.#shown.value.persona ?? null);
  cast = computed(() =>
    this.current.value.cast.flatMap((member) => {
      const player = this.player(member.character);
      return player ? [{ ...player, ...member }] : [];
    }),
  );
  /** Whose lines the text box sends, if not the player's own. */
  speaker = computed(() => {
    const id = this.#speaker.value;
    return id === NARRATOR || this.cast.value.some((member) => member.id === id) ? id : undefined;
  });

  /** @param {Thread} thread */
  constructor(thread) {
    this.#thread = thread;
    this.#changed = unsaved(`scene.${thread.id}`);
    if (this.#changed.peek()) this.#saver.schedule();
  }

  /** @param {string | null} id */
  player(id) {
    return this.#players.value.find((player) => player.id === id);
  }

  /**
   * One who has left the scene keeps only a name.
   * @type {(id: string | null | undefined, name: string) => Look}
   */
  look(id = null, name) {
    return { ...(this.cast.value.find((member) => member.id === id) ?? this.player(id)), name };
  }

  async loadPlayers() {
    this.#players.value = await scenes.players(this.#thread.id);
  }

  async loadStage() {
    this.stage.value = await scenes.stage(this.#thread.id);
  }

  /** @param {string | undefined} id */
  speakAs(id) {
    this.#speaker.value = id;
  }

  /** @param {Partial<Values>} change */
  change(change) {
    this.#changed.value = { ...this.#changed.value, scene: { ...this.current.value, ...change } };
    this.#saver.schedule();
  }

  /** @param {string | null} persona */
  playAs(persona) {
    if (!this.exists.value) this.change({});
    this.#changed.value = { ...this.#changed.value, persona };
    this.#saver.schedule();
  }

  /** @param {string[]} characters */
  add(characters) {
    this.change({ cast: [...this.current.value.cast, ...characters.map(joining)] });
  }

  /** @type {(id: string, change: Partial<CastMember>) => void} */
  changeMember(id, change) {
    const { cast } = this.current.value;
    this.change({ cast: cast.map((member) => (member.character === id ? { ...member, ...change } : member)) });
  }

  /** @type {(id: string, step: number) => void} */
  move(id, step) {
    const { cast } = this.current.value;
    const place = cast.findIndex(({ character }) => character === id);
    this.change({ cast: cast.toSpliced(place, 1).toSpliced(place + step, 0, cast[place]) });
  }

  /** @param {string} id */
  remove(id) {
    this.change({ cast: this.current.value.cast.filter(({ character }) => character !== id) });
  }

  flush() {
    return this.#saver.flush();
  }

  async #save() {
    const changed = this.#changed.value;
    const { id, tree } = this.#thread;
    try {
      await this.#thread.store();
      const { scene, persona } = await conversations.change(id, changed ?? {});
      if (tree.conversation.value) tree.conversation.value = { ...tree.conversation.value, scene, persona };
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      notify({ text: error.message, error: true });
      if (error.code === "storage") throw error;
    }
    if (this.#changed.value === changed) this.#changed.value = null;
  }
}
