import { html } from "htm/preact";
import { useEffect, useState } from "preact/hooks";
import { explain } from "../../stores/notices.js";
import { Problem } from "./notices.js";

/**
 * Fetches again when an input changes. The old value stays meanwhile, and an overtaken answer is dropped.
 * @template T
 * @param {() => Promise<T>} fetch
 * @param {unknown[]} inputs
 */
export function useFetched(fetch, inputs) {
  const [state, setState] = useState(/** @type {{ value?: T, error?: string }} */ ({}));
  useEffect(() => {
    let current = true;
    fetch().then(
      (value) => current && setState({ value }),
      (error) => current && setState({ error: explain(error) }),
    );
    return () => {
      current = false;
    };
  }, inputs);
  return state;
}

/** @param {{ error?: string }} props What stands in for a value that has not come. */
export function Pending({ error }) {
  return error ? html`<${Problem}>${error}<//>` : html`<p class="loading-note muted" role="status">Loading…</p>`;
}
