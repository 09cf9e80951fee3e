// Long documents, which the server stores and searches: their indexing, their text, and the passages behind a reply.

import { html } from "htm/preact";
import { FileText } from "lucide";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { percent, plural } from "../../rendering/format.js";
import { documents } from "../../services/api.js";
import { Refusal } from "../../services/http.js";
import { Citations, citedNumbers, sourceLabel } from "../prose/citations.js";
import { Dialog } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Icon } from "../ui/icon.js";

/** @import { IndexStatus, Message, Source } from "../../services/shapes.js" */

const POLL_MS = 1000;
const RETRY_MS = 10_000;
const PART = 50_000;
const AROUND = 1200;

/** @param {string} id */
function useIndex(id) {
  const [status, setStatus] = useState(/** @type {IndexStatus | "gone" | null} */ (null));
  useEffect(() => {
    let [timer, current] = [0, true];
    const poll = async () => {
      const now = await documents
        .index(id)
        .catch((error) => (error instanceof Refusal && error.code === "not_found" ? "gone" : null));
      if (!current) return;
      if (now) setStatus(now);
      if (now === "gone") return;
      if (!now || now.working || now.problem) timer = setTimeout(poll, now?.working ? POLL_MS : RETRY_MS);
    };
    poll();
    return () => {
      current = false;
      clearTimeout(timer);
    };
  }, [id]);
  return status;
}

/** @param {{ id: string, ready?: string }} props A few words for the file's button. */
export function IndexState({ id, ready }) {
  const status = useIndex(id);
  return status && html`<span class="muted">${describe(status, ready)}</span>`;
}

/** @type {(status: IndexStatus | "gone", ready?: string) => string} */
function describe(status, ready) {
  if (status === "gone") return "Attach it again";
  const { download, working, embedded, passages } = status;
  if (download) return `Fetching search model ${percent(download.done / download.total)}`;
  if (working) return `Indexing ${percent(embedded / passages)}`;
  return ready ?? (embedded < passages ? "Searched by words only" : "Searched");
}

/** @param {{ id: string }} props */
export function DocumentText({ id }) {
  const status = useIndex(id);
  const [starts, setStarts] = useState([0]);
  const start = starts[starts.length - 1];
  const { value, error } = useFetched(() => documents.passages(id, { start, characters: PART }), [id, start]);
  if (!value) return html`<${Pending} error=${error} />`;
  const last = value.at(-1);
  const end = last ? last.start + [...last.text].length : start;
  const problem = status !== "gone" && status?.problem;
  return html`
    <p class="hint">Where this is too long to give whole, the model gets the passages that bear on each question.</p>
    ${problem && html`<p class="hint">They are found by their words alone. ${problem}</p>`}
    <pre key=${value[0]?.start} class="verbatim" tabindex="0" dir="auto">${value.map(({ text }) => text).join("")}</pre>
    <div class="buttons">
      <button class="button" disabled=${!start} onClick=${() => setStarts(starts.slice(0, -1))}>Earlier</button>
      <button class="button" disabled=${end < start + PART} onClick=${() => setStarts([...starts, end])}>Later</button>
    </div>
  `;
}

/**
 * Makes the `[1]`s in `children` buttons, and lists the sources below: those cited, or else the best match.
 * @param {{ message: Message, children: unknown }} props
 */
export function WithSources({ message: { sources, content }, children }) {
  const [shown, show] = useState(/** @type {Source | null} */ (null));
  const [unfolded, setUnfolded] = useState(false);
  const numbers = sources.map((_, index) => index + 1);
  const cited = citedNumbers(content).filter((number) => numbers.includes(number));
  const listed = unfolded ? numbers : cited.length ? cited : [1];
  return html`
    <${Citations.Provider} value=${{ sources, show }}>${children}<//>
    <ul class="attachments" aria-label="Sources">
      ${listed.map((number) => {
        const source = sources[number - 1];
        return html`<li key=${number}>
          <button onClick=${() => show(source)}>
            <${Icon} of=${FileText} /><span class="muted">${number}</span>
            <span class="clipped" dir="auto">${source.name}</span>${" "}<span class="muted">${source.place}</span>
          </button>
        </li>`;
      })}
      ${
        listed.length < sources.length &&
        html`<li><button class="muted" onClick=${() => setUnfolded(true)}>All ${plural(sources.length, "passage")}</button></li>`
      }
    </ul>
    ${shown && html`<${Dialog} title=${sourceLabel(shown)} wide onClose=${() => show(null)}><${SourceText} source=${shown} /><//>`}
  `;
}

/** @param {{ source: Source }} props */
function SourceText({ source: { document, start, end } }) {
  const from = Math.max(start - AROUND, 0);
  const fetch = () => documents.passages(document, { start: from, characters: end + AROUND - from });
  const { value, error } = useFetched(fetch, [document, start]);
  const marked = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => marked.current?.scrollIntoView({ block: "center" }), [value]);
  if (!value) return html`<${Pending} error=${error} />`;
  const characters = value.flatMap(({ text }) => [...text]);
  const offset = value[0]?.start ?? 0;
  /** @type {(first: number, past: number) => string} */
  const between = (first, past) => characters.slice(Math.max(first - offset, 0), past - offset).join("");
  return html`
    <p class="hint">The model was given the marked text.</p>
    <pre class="verbatim source" tabindex="0" dir="auto">${between(0, start)}<mark ref=${marked}>${between(start, end)}</mark>${between(end, Infinity)}</pre>
  `;
}
