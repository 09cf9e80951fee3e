// The options that put a model on a Ray cluster, and how its replicas are doing.

import { html } from "htm/preact";
import { count } from "../../rendering/format.js";
import { Facts } from "../ui/facts.js";
import { Fold, NumberField, TextField } from "../ui/fields.js";

/** @import { ReplicaStatus } from "../../services/shapes.js" */

/** @param {{ bind: (name: string) => { value: unknown } }} props */
export function ClusterOptions({ bind }) {
  const write = (/** @type {string | null} */ address) => address ?? "";
  const read = (/** @type {string} */ text) => text.trim() || null;
  return html`<${Fold} title="Several machines">
    <${TextField} placeholder="None" write=${write} read=${read} ...${bind("ray")}
      hint="Its head as HOST:PORT, or auto for the one that this computer has joined. Keep its ports on a trusted network." />
    <${NumberField} min=${1} max=${64} whole placeholder="1" ...${bind("replicas")}
      hint="Copies of the model on the cluster. More serve more people at once." />
  <//>`;
}

/** @param {{ replicas?: ReplicaStatus[] }} props */
export function Replicas({ replicas = [] }) {
  return replicas.map((replica, index) => {
    const title = `Replica ${index + 1}`;
    const rows = [
      ["State", replica.state === "ready" ? "Ready" : "Starting"],
      ["Machine", replica.machine ?? "Waiting for one"],
      ["Requests", `${count(replica.running)} running, ${count(replica.waiting)} waiting`],
      ["Tokens written", count(replica.generated_tokens)],
      ["Restarts", count(replica.restarts)],
    ];
    return html`<section class="card" aria-label=${title}>
      <h2>${title}</h2>
      <${Facts} rows=${rows} />
      ${replica.error && html`<p class="hint">${replica.error}</p>`}
    </section>`;
  });
}
