// The options that put a model on a Ray cluster.

import { html } from "htm/preact";
import { Fold, NumberField, TextField } from "../ui/fields.js";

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
