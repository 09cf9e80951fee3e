// The fields that the editors and the scene share.

import { html } from "htm/preact";
import { Plus, X } from "lucide";
import { useEffect, useState } from "preact/hooks";
import { plural } from "../../rendering/format.js";
import { countTokens, libraryRevision, listItems } from "../../stores/library.js";
import { model } from "../../stores/status.js";
import { WithDialog } from "../ui/dialog.js";
import { useFetched } from "../ui/fetched.js";
import { binding, Choice, NumberField, TextField } from "../ui/fields.js";
import { Icon, IconButton } from "../ui/icon.js";
import { Picker } from "./picker.js";

/** @import { Content, Kind, Note } from "../../services/shapes.js" */
/**
 * @template T
 * @typedef {{ value: T, onChange: (value: T) => void }} Bound
 */

const COUNT_AFTER_MS = 300;

export const WHOLE_NUMBER = { whole: true, min: 0, max: 1_000_000 };
export const ROLES = [
  ["system", "The system"],
  ["user", "The user"],
  ["assistant", "The model"],
];

/**
 * A `binding` for a form, which is given its whole value at each change.
 * @type {(form: Bound<Content>, defaults?: Content) => (name: string) => Bound<any>}
 */
export const formBinding = ({ value, onChange }, defaults) =>
  binding(value, (part) => onChange({ ...value, ...part }), defaults);

/** @param {Kind} kind */
export const useItems = (kind) => useFetched(() => listItems(kind), [kind, libraryRevision.value]).value;

/** @param {{ text: string }} props Nothing, while there is no text or no model to count with. */
export function TokenCount({ text }) {
  const [tokens, setTokens] = useState(/** @type {number | undefined} */ (undefined));
  useEffect(() => {
    let current = true;
    const count = async () => {
      const answer = text.trim() ? await countTokens([text]).catch(() => null) : null;
      if (current) setTokens(answer?.tokens?.[0]);
    };
    const timer = setTimeout(count, tokens ? COUNT_AFTER_MS : 0);
    return () => {
      current = false;
      clearTimeout(timer);
    };
  }, [text, model.value?.state]);
  return tokens ? html`<span class="token-count">${plural(tokens, "token")}</span>` : null;
}

/** @param {Bound<string | null> & { hint: string }} props Text that the model reads. */
export function CountedField({ value, hint, ...field }) {
  const counted = html`<${TokenCount} text=${value ?? ""} />${hint}`;
  return html`<${TextField} rows=${2} ...${field} value=${value ?? ""} hint=${counted} />`;
}

/** @param {Bound<string | null>} props */
export function LineField({ value, ...field }) {
  const read = (/** @type {string} */ text) => text.replace(/\s+/g, " ").trim();
  return html`<${TextField} ...${field} value=${value ?? ""} read=${read} />`;
}

/** @param {Bound<string[] | null>} props */
export function TagsField({ value, ...field }) {
  const write = (/** @type {string[]} */ list) => list.join(", ");
  const read = (/** @type {string} */ text) => text.split(",").flatMap((part) => part.trim() || []);
  return html`<${TextField} label="Tags" hint="With commas between them." ...${field} value=${value ?? []} write=${write} read=${read} />`;
}

/** @param {Bound<Content | Note | null> & { label: string, hint: string }} props */
export function NoteFields({ value, onChange, ...words }) {
  const bind = formBinding({ value: value ?? {}, onChange }, { text: "", depth: 0, role: "system" });
  return html`
    <${CountedField} ...${words} rows=${3} ...${bind("text")} />
    <${NumberField} label="Depth" hint="How many messages come after it. 0 is the strongest." ...${WHOLE_NUMBER} ...${bind("depth")} />
    <${Choice} label="Said by" hint="Whose words the model takes it for." choices=${ROLES} ...${bind("role")} />
  `;
}

/** @param {Bound<string[] | null>} props The lorebooks of the library that go with a character or a scene. */
export function AttachedBooks({ value, onChange }) {
  const ids = value ?? [];
  const books = useItems("lorebook");
  const row = (/** @type {string} */ id) => {
    const name = books?.find((book) => book.id === id)?.name ?? "Another player’s lorebook";
    return html`<li key=${id}>
      <bdi class="grows clipped">${name}</bdi>
      <${IconButton} icon=${X} label="Detach ${name}" onClick=${() => onChange(ids.filter((other) => other !== id))} />
    </li>`;
  };
  return html`<div class="listed">
    <ul class="rows" aria-label="Attached lorebooks">${books && ids.map(row)}</ul>
    <${WithDialog}>
      <button class="button"><${Icon} of=${Plus} />Attach lorebooks</button>
      <${Picker} kind="lorebook" title="Attach lorebooks" action="Attach" taken=${ids}
        onPick=${(/** @type {string[]} */ picked) => onChange([...ids, ...picked])} />
    <//>
  </div>`;
}
