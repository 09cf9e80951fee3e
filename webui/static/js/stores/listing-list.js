import { computed, signal } from "@preact/signals";
import { conversations } from "../services/api.js";
import { toggledRange } from "./clicks.js";
import { attempt } from "./notices.js";

/** @import { Listing } from "../services/shapes.js" */

/** The newest conversations of one place, kept current by the server's events. It holds no more than it shows. */
export class ListingList {
  #place;
  #step;
  #wanted;
  #known = signal(/** @type {Listing[] | null} */ (null));
  #events = 0;
  /** @type {string | undefined} Where a range of the selection begins. */
  #lastToggled;
  /** Null while it is not a list to select in. */
  #ticked = signal(/** @type {Set<string> | null} */ (null));

  shown = computed(() => this.#known.value?.slice(0, this.#wanted.value) ?? null);
  hasMore = computed(() => (this.#known.value?.length ?? 0) > this.#wanted.value);
  selected = computed(() => {
    const ticked = this.#ticked.value;
    return ticked && (this.shown.value ?? []).filter(({ id }) => ticked.has(id));
  });

  /** @param {{ archived: boolean, project?: string }} place An empty `project` is for those in none. */
  constructor(place, step = 100) {
    this.#place = place;
    this.#step = step;
    this.#wanted = signal(step);
  }

  async load() {
    const [events, wanted] = [this.#events, this.#wanted.value];
    const fetched = await conversations.list({ ...this.#place, limit: wanted + 1 }); // one more shows if there are more
    if (wanted !== this.#wanted.value) return; // a longer list is on its way
    this.#known.value = fetched;
    if (events !== this.#events) await this.load(); // it crossed with an event, and may be the older of the two
  }

  loadMore = () => {
    this.#wanted.value += this.#step;
    return attempt(() => this.load());
  };

  /** @param {{ changed: Listing[], removed: string[] }} event */
  take({ changed, removed }) {
    this.#events++;
    if (!this.#known.value) return;
    const { archived, project } = this.#place;
    const belongs = (/** @type {Listing} */ each) =>
      !each.trashed && each.archived === archived && (project === undefined || project === (each.project ?? ""));
    const stale = new Set([...removed, ...changed.map(({ id }) => id)]);
    const last = this.hasMore.value && this.#known.value.at(-1);
    // What comes after the last one that is known may have unknown ones before it.
    const arrived = changed.filter((each) => belongs(each) && !(last && order(each, last) > 0));
    const now = [...this.#known.value.filter(({ id }) => !stale.has(id)), ...arrived];
    this.#known.value = now.sort(order).slice(0, this.#wanted.value + 1);
    if (last && !this.hasMore.value) this.load().catch(() => {}); // a link that is down loads it when it is back
  }

  /** @param {Listing[] | null} listings Null ends the selecting. */
  select(listings) {
    this.#ticked.value = listings && new Set(listings.map(({ id }) => id));
    this.#lastToggled = listings?.at(-1)?.id;
  }

  /** @type {(id: string, isRange: boolean) => void} */
  toggle(id, isRange) {
    const ids = (this.shown.value ?? []).map((each) => each.id);
    this.#ticked.value = toggledRange(this.#ticked.value, ids, id, isRange ? this.#lastToggled : id);
    this.#lastToggled = id;
  }
}

/** @type {(a: Listing, b: Listing) => number} */
const order = (a, b) => Number(b.pinned) - Number(a.pinned) || b.updated - a.updated;
