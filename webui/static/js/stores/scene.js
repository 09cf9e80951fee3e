import { computed, signal } from "@preact/signals";
import { conversations } from "../services/api.js";
import { newId, Refusal } from "../services/http.js";
import { scenes } from "../services/story.js";
import { addToListPatch, patchedList } from "./list-patch.js";
import { notify } from "./notices.js";
import { opening } from "./route.js";
import { Changes } from "./saver.js";

/** @import { CastMember, Participant, Scene as Values, Stage } from "../services/shapes.js" */
/** @import { ListPatch } from "./list-patch.js" */
/** @import { Thread } from "./thread.js" */
/** @typedef {{ name: string, portrait?: string | null, colour?: string }} Look */
/**
 * Only what was changed here, so that saving it keeps what another device has changed meanwhile.
 * @typedef {object} ScenePatch
 * @property {Partial<Omit<Values, "cast" | "lorebooks" | "note">>} [fields]
 * @property {Partial<Values["note"]>} [note]
 * @property {ListPatch} [lorebooks]
 * @property {ListPatch} [cast]
 * @property {Record<string, Partial<CastMember>>} [members] By their characters.
 * @property {string[]} [sequence] The cast from the top down, once someone has been moved.
 */
/** @typedef {{ scene: ScenePatch, persona: string | null }} Patch */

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
const charactersOf = (/** @type {Values} */ { cast }) => cast.map(({ character }) => character);

/** @type {(stored?: Values | null, patch?: ScenePatch) => Values} */
function patched(stored, { fields, note, lorebooks, cast, members, sequence = [] } = {}) {
  const scene = stored ?? BARE;
  const present = patchedList(charactersOf(scene), cast);
  const ordered = new Set([...sequence.filter((id) => present.includes(id)), ...present]);
  const member = (/** @type {string} */ id) => scene.cast.find(({ character }) => character === id) ?? joining(id);
  return {
    ...scene,
    ...fields,
    note: { ...scene.note, ...note },
    lorebooks: patchedList(scene.lorebooks, lorebooks),
    cast: [...ordered].map((id) => ({ ...member(id), ...members?.[id] })),
  };
}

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
  current = computed(() => patched(this.#thread.tree.conversation.value?.scene, this.#patch));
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
    this.#changes = new Changes(`scene.${thread.stored.peek() ? thread.id : "new"}`, (patch) => this.#save(patch));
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

  /** @param {Partial<Omit<Values, "cast">>} change */
  change({ note, lorebooks, ...fields }) {
    const [patch, shown] = [this.#patch, this.current.value];
    const edited = Object.entries(note ?? {}).filter(([name, value]) => value !== Reflect.get(shown.note, name));
    this.#addToPatch({
      fields: { ...patch.fields, ...fields },
      note: { ...patch.note, ...Object.fromEntries(edited) },
      lorebooks: addToListPatch(patch.lorebooks, shown.lorebooks, lorebooks ?? shown.lorebooks),
    });
  }

  /** @param {string | null} persona */
  playAs(persona) {
    if (!this.exists.value) this.change({});
    this.#changes.add({ persona });
  }

  /** @param {string[]} characters */
  add(characters) {
    const shown = charactersOf(this.current.value);
    this.#addToPatch({ cast: addToListPatch(this.#patch.cast, shown, [...shown, ...characters]) });
  }

  /** @type {(id: string, change: Partial<CastMember>) => void} */
  changeMember(id, change) {
    const { members } = this.#patch;
    this.#addToPatch({ members: { ...members, [id]: { ...members?.[id], ...change } } });
  }

  /** @type {(id: string, step: number) => void} */
  move(id, step) {
    const shown = charactersOf(this.current.value);
    const place = shown.indexOf(id);
    this.#addToPatch({ sequence: shown.toSpliced(place, 1).toSpliced(place + step, 0, id) });
  }

  /** @param {string} id */
  remove(id) {
    this.#addToPatch({ cast: addToListPatch(this.#patch.cast, [id], []) });
  }

  flush() {
    return this.#changes.flush();
  }

  markStored() {
    this.#changes.moveTo(`scene.${this.#thread.id}`);
  }

  /** @returns {ScenePatch} */
  get #patch() {
    return this.#changes.unsaved.value?.scene ?? {};
  }

  /** @param {ScenePatch} parts */
  #addToPatch(parts) {
    this.#changes.add({ scene: { ...this.#patch, ...parts } });
  }

  /** @param {Partial<Patch>} patch */
  async #save(patch) {
    try {
      await this.#thread.store();
      await this.#thread.tree.save(["scene", "persona"], ({ scene }) => ({
        persona: patch.persona,
        scene: patch.scene && patched(scene, patch.scene),
      }));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      notify({ text: error.message, error: true });
      if (error.code === "storage") throw error;
      await this.#saveWithoutAdditions(patch);
    }
  }

  /**
   * What was added from the library may have been deleted since, which must not cost what was typed.
   * @param {Partial<Patch>} refused
   */
  async #saveWithoutAdditions({ scene, persona }) {
    if (!scene || !(persona || scene.cast?.added.length || scene.lorebooks?.added.length)) return;
    const [cast, lorebooks] = [scene.cast, scene.lorebooks].map((list) => list && { ...list, added: [] });
    await this.#save({ scene: { ...scene, cast, lorebooks } });
  }
}
