// The editor of regex scripts, for a card's, a preset's and a person's own.

import { html } from "htm/preact";
import { Plus } from "lucide";
import { useEffect } from "preact/hooks";
import { notify } from "../../stores/notices.js";
import { changeScripts, loadScripts, ownScripts } from "../../stores/scripts.js";
import { Choice, Fold, NumberField, Switch, TextField } from "../ui/fields.js";
import { Icon } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";
import { formBinding, LineField, WHOLE_NUMBER } from "./fields.js";
import { isValidPattern } from "./keys.js";
import { SwitchRow, useSwitchRows } from "./switch-row.js";

/** @import { Content } from "../../services/shapes.js" */
/** @import { Bound } from "./fields.js" */

const DEFAULTS = { name: "", find: "", replacement: "", trim: [], target: "display", macros_in_find: "none" };
/** @type {Record<string, string>} */
const TARGETS = { display: "What you see", prompt: "What the model reads", both: "Both", text: "Both, before others" };
const SOURCES = {
  character: "Characters’ turns",
  player: "Players’ turns",
  narrator: "The narrator’s turns",
  reasoning: "Reasoning",
  lore: "Lore",
};
const MACROS_IN_FIND = { none: "Stay as typed", escaped: "Become text", raw: "Become patterns" };

export function OwnScripts() {
  useEffect(() => void loadScripts(), []);
  const change = (/** @type {Content[]} */ next) => {
    const before = ownScripts.value ?? [];
    const place = before.findIndex((each) => !next.includes(each));
    const undo = () => changeScripts((ownScripts.value ?? []).toSpliced(place, 0, before[place]));
    if (next.length < before.length) notify({ text: "The script was deleted.", undo });
    changeScripts(next);
  };
  return html`<p class="hint">These act in all your scenes. A card’s own scripts are in its editor.</p>
    ${ownScripts.value && html`<${Scripts} value=${ownScripts.value} onChange=${change} />`}`;
}

/** @param {Bound<Content[]>} list */
export function Scripts(list) {
  const { add, bindRow } = useSwitchRows(list);
  const rows = list.value.map(
    ({ name, find, target }, index) => html`<${SwitchRow} key=${index} title=${name || find || "Untitled script"}
      summary=${TARGETS[target]} form=${ScriptForm} ...${bindRow(index)} />`,
  );
  return html`<div class="listed">
    <ul class="rows" aria-label="Regex scripts">${rows}</ul>
    <button class="button" onClick=${() => add({ ...DEFAULTS, sources: ["character"] })}><${Icon} of=${Plus} />New script</button>
  </div>`;
}

/** @param {Bound<Content>} form */
function ScriptForm(form) {
  const [bind, { find, sources, macros_in_find }] = [formBinding(form, DEFAULTS), form.value];
  const switches = Object.entries(SOURCES).map(([source, label]) => {
    const others = sources.filter((/** @type {string} */ other) => other !== source);
    return html`<${Switch} label=${label} value=${sources.includes(source)}
      onChange=${(/** @type {boolean} */ on) => bind("sources").onChange(on ? [...others, source] : others)} />`;
  });
  return html`<div class="stack">
    <${LineField} label="Script name" ...${bind("name")} />
    <div>
      <${TextField} label="Find" hint="A regular expression. As /pattern/g it finds every match." ...${bind("find")} />
      <${Problem}>${macros_in_find === "none" && !isValidPattern(find.trim()) && "This is not a valid pattern."}<//>
    </div>
    <${TextField} label="Replace with" rows=${2} hint="$1 is the first group, and {{match}} all of the match."
      ...${bind("replacement")} />
    <${Choice} label="Changes" hint="The stored message stays as it is." choices=${Object.entries(TARGETS)} ...${bind("target")} />
    <div>
      <${Fold} title="Where it looks">
        ${switches}
        <${NumberField} label="Least depth" hint="Spares this many of the latest messages." ...${WHOLE_NUMBER} ...${bind("min_depth")} />
        <${NumberField} label="Greatest depth" hint="0 is the latest message alone." ...${WHOLE_NUMBER} ...${bind("max_depth")} />
      <//>
      <${Fold} title="Trimming and macros">
        <${TextField} label="Trim" hint="Taken out of each group. One on each line." ...${bind("trim")}
          write=${(/** @type {string[]} */ list) => list.join("\n")} read=${(/** @type {string} */ text) => text.split("\n").filter(Boolean)} />
        <${Choice} label="Macros in Find" choices=${Object.entries(MACROS_IN_FIND)} ...${bind("macros_in_find")} />
      <//>
    </div>
  </div>`;
}
