import { h, html, useEffect, useState } from "/static/vendor/preact.js";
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
  return error ? html`<${Problem}>${error}<//>` : html`<p class="pending" role="status">Loading…</p>`;
}

/**
 * A component whose module is fetched when it is first drawn.
 * @param {() => Promise<Record<string, any>>} load
 * @param {string} name
 */
export function lazy(load, name) {
  /** @type {import("preact").FunctionComponent | undefined} */
  let component;
  return (/** @type {object} */ props) => {
    const { error } = useFetched(async () => {
      component ??= (await load())[name];
    }, []);
    if (component) return h(component, props);
    return error && html`<${Problem}>This part of the page did not load. Reload to try again.<//>`;
  };
}
