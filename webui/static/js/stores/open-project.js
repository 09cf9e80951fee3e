import { computed, signal } from "@preact/signals";
import { messages } from "../services/api.js";
import { collections, projects } from "../services/projects.js";
import { choices, statusOf } from "./chosen-model.js";
import { attempt, explain } from "./notices.js";
import { amend, Changes } from "./saver.js";
import { addToPatch, DEFAULT_SETTINGS, patched, withSampling } from "./settings.js";
import { model } from "./status.js";

/** @import { Attachment, Collection, Project, Settings } from "../services/shapes.js" */
/** @import { Patch } from "./settings.js" */

/** The project whose page is shown. A change shows at once, and this tab keeps it until the server has it. */
export class OpenProject {
  #stored = signal(/** @type {Project | null} */ (null));
  /** @type {Changes<{ instructions: string, settings: Patch }>} */
  changes;

  current = computed(() => {
    const [stored, unsaved] = [this.#stored.value, this.changes.unsaved.value];
    return stored && { ...stored, ...unsaved, settings: patched(stored.settings, unsaved?.settings) };
  });
  /** All that may be drawn on, its own among them. */
  collections = signal(/** @type {Collection[]} */ ([]));
  /** How many files are being read. */
  arriving = signal(0);

  /** The one that its new chats would get. */
  model = computed(() => {
    const choice = choices.value.find(({ name }) => name === this.current.value?.settings.model);
    return choice ? statusOf(choice) : model.value;
  });
  /** What the settings panel needs, as a conversation's settings have it. */
  settings = {
    current: computed(() => this.current.value?.settings ?? DEFAULT_SETTINGS),
    sampling: computed(() => ({ ...this.model.value?.sampling, ...this.current.value?.settings.sampling })),
    /** @type {(change: Partial<Settings>) => void} */
    change: (change) =>
      this.changes.add({
        settings: addToPatch(this.changes.unsaved.value?.settings, this.settings.current.value, change),
      }),
    /** @type {(name: string, value: unknown) => void} */
    changeSampling: (name, value) =>
      this.settings.change({
        sampling: withSampling(this.settings.current.value.sampling, name, value, this.model.value?.sampling),
      }),
  };

  /** @param {string} id */
  constructor(id) {
    this.id = id;
    this.changes = new Changes(`project.${id}`, async ({ instructions, settings: patch }) => {
      this.#stored.value = await amend(
        async () => (await projects.get(id)).settings,
        (settings) =>
          projects.setUp(id, { instructions, settings: patch && patched(settings, patch), base: { settings } }),
      );
    });
    /** Why it could not be fetched or saved. */
    this.problem = this.changes.problem;
  }

  async load() {
    try {
      await this.changes.exclusively(async () => {
        [this.#stored.value, this.collections.value] = await Promise.all([projects.get(this.id), collections.list()]);
      });
      this.problem.value = "";
      this.changes.resume();
    } catch (error) {
      this.problem.value = explain(error);
    }
  }

  /** @param {File[]} files */
  async add(files) {
    this.arriving.value += files.length;
    for (const file of files) {
      await attempt(async () => collections.add(this.id, await messages.readAttachment(null, file)));
      this.arriving.value--;
    }
  }

  /** @param {Attachment} attachment */
  remove({ document }) {
    return attempt(() => collections.remove(this.id, /** @type {string} */ (document)));
  }

  /** @param {string} id A collection to begin or cease to draw on. */
  toggle(id) {
    const project = /** @type {Project} */ (this.#stored.value);
    const others = project.collections.filter((other) => other !== id);
    const chosen = others.length < project.collections.length ? others : [...others, id];
    this.#stored.value = { ...project, collections: chosen };
    return attempt(() => this.changes.exclusively(() => projects.change(this.id, { collections: chosen })));
  }
}
