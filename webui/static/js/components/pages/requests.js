import { html } from "htm/preact";
import { clock, count, duration, moment, percent, plural, shortName, speed } from "../../rendering/format.js";
import { cancelRequest, listRequests } from "../../stores/models.js";
import { changes, listPeople } from "../../stores/people.js";
import { status } from "../../stores/status.js";
import { FactLine } from "../ui/facts.js";
import { useFetched } from "../ui/fetched.js";

/** @import { RequestRecord } from "../../services/shapes.js" */

const MOST_WAITING = 5; // a script may have hundreds, all alike
/** @type {Record<string, string>} */
const ENDINGS = { hung_up: "Hung up", cancelled: "Cancelled", failed: "Failed", interrupted: "Interrupted" };

/** Running and recent requests. It follows the status, which is refreshed while the page is open. */
export function Requests() {
  const { value: requests = [] } = useFetched(listRequests, [status.value?.time]);
  const { value: people = [] } = useFetched(listPeople, [changes.value]);
  if (!requests.length) return null;
  const [running, waiting, ended] = ["running", "waiting", "ended"].map((state) =>
    requests.filter((request) => request.state === state),
  );
  const row = (/** @type {RequestRecord} */ request) => {
    const person = people.find(({ id }) => id === request.person);
    return html`<${Row} key=${request.id} request=${request} name=${person ? person.name || "You" : "Someone"} />`;
  };
  const unlisted = waiting.length - MOST_WAITING;
  return html`<section class="card requests" aria-label="Requests">
    <h2>Requests</h2>
    <ul class="rows" tabindex="0">
      ${[...running, ...waiting.slice(0, MOST_WAITING)].map(row)}
      ${unlisted > 0 && html`<li class="hint">And ${count(unlisted)} more are waiting.</li>`}
      ${ended.map(row)}
    </ul>
  </section>`;
}

/** @param {{ request: RequestRecord, name: string }} props */
function Row({ request, name }) {
  const { state, route, key, error, prompt_tokens: read, cached_tokens: cached, reply_tokens: written } = request;
  const source = route === "page" ? "in the page" : key ? `with the key “${key}”` : "through the API";
  const facts = [
    clock(request.began),
    route !== "page" && route,
    !!request.model && shortName(request.model),
    read > 0 && `${plural(read, "token")} in${cached ? `, ${percent(cached / read)} cached` : ""}`,
    written > 0 && `${count(written)} out`,
    request.tokens_per_second > 0 && speed(request.tokens_per_second),
    duration(request.seconds),
  ];
  return html`<li>
    <div class="grows" title=${moment(request.began)}>
      <p>
        <strong><bdi>${name}</bdi></strong> ${source}
        ${state !== "ended" && html`<span class="badge ${state === "running" ? "good" : ""}">${state === "running" ? "Running" : "Waiting"}</span>`}
        ${error && html`<span class="badge bad">${ENDINGS[error] ?? error}</span>`}
      </p>
      <p class="hint"><${FactLine} facts=${facts} /></p>
    </div>
    ${state !== "ended" && html`<button class="button" onClick=${() => cancelRequest(request.id)}>Cancel</button>`}
  </li>`;
}
