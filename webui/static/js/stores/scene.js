import { computed, signal } from "@preact/signals";
import { conversations } from "../services/api.js";
import { newId, Refusal } from "../services/http.js";
import { scenes } from "../services/story.js";
import { notify } from "./notices.js";
import { opening } from "./route.js";
import { Changes } from "./saver.js";

/** @import { CastMember, Participant, Scene as Values, Stage } from "../services/shapes.js" */
/** @import { Thread } from "./thread.js" */
/** @typedef {{ name: string, portrait?: string | null, colour?: string }} Look */
/** @typedef {{ scene: Partial<Values>, persona: string | null }} Patch Only what was changed here. */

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

export const playStarter = opening(() => scenes.starter(newId()));
export const startScene = opening((/** @type {string[]} */ characters) =>
  conversations.create({ id: newId(), scene: { ...BARE, cast: characters.map(joining) } }),
);

/** A conversation's cast, lore and note. A change shows at once and is saved soon after. */
export class Scene {
  #thread;
  /** @type {Changes<Patch>} */
  #changes;
  #shown = computed(() => ({ ...this.#thread.tree.conversation.value, ...this.#changes.unsaved.value }));
  #players = signal(/** @type {Participant[]} */ ([]));
  #speaker = signal(/** @type {string | undefined} */ (undefined));

  stage = signal(/** @type {Stage} */ ({ background: null, pictures: [] }));
  exists = computed(() => !!this.#shown.value.scene);
  current = computed(() => ({
    ...BARE,
    ...this.#thread.tree.conversation.value?.scene,
    ...this.#changes.unsaved.value?.scene,
  }));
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
    this.#changes = new Changes(`scene.${thread.id}`, (changes) => this.#save(changes));
    this.#changes.resume();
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
    this.#changes.add({ scene: { ...this.#changes.unsaved.value?.scene, ...change } });
  }

  /** @param {string | null} persona */
  playAs(persona) {
    if (!this.exists.value) this.change({});
    this.#changes.add({ persona });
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
    return this.#changes.flush();
  }

  /** @param {Partial<Patch>} patch */
  async #save(patch) {
    const { id, tree } = this.#thread;
    try {
      await this.#thread.store();
      const whole = patch.scene && { ...BARE, ...(await conversations.get(id)).scene, ...patch.scene };
      const { scene, persona } = await conversations.change(id, { ...patch, scene: whole });
      if (tree.conversation.value) tree.conversation.value = { ...tree.conversation.value, scene, persona };
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      notify({ text: error.message, error: true });
      if (error.code === "storage") throw error;
    }
  }
}
