import { html } from "htm/preact";
import { Plus } from "lucide";
import { useState } from "preact/hooks";
import { count } from "../../rendering/format.js";
import { Fold, NumberField, Switch } from "../ui/fields.js";
import { Icon } from "../ui/icon.js";
import { ENTRY_DEFAULTS, ENTRY_FOLDS } from "./entry-fields.js";
import { CountedField, formBinding, LineField, WHOLE_NUMBER } from "./fields.js";
import { KeysField } from "./keys.js";
import { SearchBox } from "./picker.js";
import { SwitchRow, useSwitchRows } from "./switch-row.js";

/** @import { Content } from "../../services/shapes.js" */
/** @import { Bound } from "./fields.js" */

const PAGE = 50;

/** @param {Bound<Content>} form */
export function LorebookForm(form) {
  const bind = formBinding(form, { recursive: true, entries: [] });
  return html`
    <${Entries} ...${bind("entries")} />
    <${Fold} title="The whole book">
      <${LineField} label="About" hint="For readers. The model never sees it." ...${bind("description")} />
      <${NumberField} label="Scan depth" hint="How many recent messages are searched for keys." placeholder="The scene’s"
        ...${WHOLE_NUMBER} ...${bind("scan_depth")} />
      <${NumberField} label="Token budget" hint="The most that this book may take." placeholder="The scene’s"
        ...${WHOLE_NUMBER} ...${bind("token_budget")} />
      <${Switch} label="Recursion" hint="An entry’s text can set off other entries." ...${bind("recursive")} />
    <//>
  `;
}

/** @param {Bound<Content[]>} props One is open at a time, and a long book is drawn a page at a time. */
function Entries({ value: entries, onChange }) {
  const { open, add, bindRow } = useSwitchRows({ value: entries, onChange });
  const [query, setQuery] = useState("");
  const [limit, setLimit] = useState(PAGE);
  const holds = (/** @type {Content} */ { title, keys, content }) =>
    !query || [title, keys, content].join(" ").toLowerCase().includes(query.toLowerCase());
  const matches = [...entries.keys()].filter((index) => index === open || holds(entries[index]));
  const shown = matches.filter((index, place) => place < limit || index === open);

  const row = (/** @type {number} */ index) => {
    const entry = entries[index];
    const keys = entry.keys?.join(", ");
    const title = entry.title || keys || "Untitled entry";
    return html`<${SwitchRow} key=${index} title=${title} summary=${entry.constant ? "Always in the prompt" : keys || "No keys"}
      form=${EntryForm} ...${bindRow(index)} />`;
  };

  return html`<div class="listed">
    ${(entries.length > 5 || query) && html`<${SearchBox} what="entries" onChange=${setQuery} />`}
    <ul class="rows" aria-label="Entries">${shown.map(row)}</ul>
    ${
      matches.length > shown.length &&
      html`<button class="link" onClick=${() => setLimit(limit + PAGE)}>Show more of the ${count(matches.length)}</button>`
    }
    <button class="button" onClick=${() => add({})}><${Icon} of=${Plus} />New entry</button>
  </div>`;
}

/** @param {Bound<Content>} form */
function EntryForm(form) {
  const bind = formBinding(form, ENTRY_DEFAULTS);
  return html`<div class="stack">
    <${LineField} label="Title" ...${bind("title")} />
    <${KeysField} label="Keys" rows=${2} hint="Any of them in a recent message brings the entry in."
      arePatterns=${form.value.use_regex} ...${bind("keys")} />
    <${CountedField} label="Text" rows=${4} hint="What the model is told." ...${bind("content")} />
    <${Switch} label="Constant" hint="Always in the prompt, whatever the keys." ...${bind("constant")} />
    <div>
      ${Object.entries(ENTRY_FOLDS).map(
        ([title, settings]) => html`<${Fold} title=${title}>
          ${Object.entries(settings).map(([name, { as, ...field }]) => html`<${as} ...${field} arePatterns=${form.value.use_regex} ...${bind(name)} />`)}
        <//>`,
      )}
    </div>
  </div>`;
}
