import { html } from "htm/preact";
import { ArrowDown, ArrowUp, Pencil, Plus, Volume2, VolumeX, X } from "lucide";
import { createItem, editItem } from "../../stores/library.js";
import { isManaged } from "../../stores/session.js";
import { AwayBadge, absenceItems } from "../chat/witnesses.js";
import { WithDialog } from "../ui/dialog.js";
import { binding, Choice, Fold, NumberField, Switch, withValue } from "../ui/fields.js";
import { Icon, IconButton } from "../ui/icon.js";
import { Menu } from "../ui/menu.js";
import { BackgroundField } from "./backgrounds.js";
import { AttachedBooks, CountedField, NoteFields, useItems, WHOLE_NUMBER } from "./fields.js";
import { Picker } from "./picker.js";
import { Portrait } from "./portrait.js";
import { OwnScripts } from "./scripts.js";

/** @import { Scene } from "../../stores/scene.js" */
/** @import { Thread } from "../../stores/thread.js" */

const ORDERS = {
  model: ["The model chooses", "It picks whoever fits the moment, and may hand the turn back to you."],
  fixed: ["Fixed order", "Each speaks once, from the top of the cast down."],
  mention: ["By mention", "Those whom you name answer. If you name nobody, the model chooses."],
  manual: ["I choose", "Nobody answers until you click a portrait."],
};

/** @param {{ thread: Thread }} props */
export function ScenePanel({ thread }) {
  return html`<${thread.tree.access.value === "own" ? SceneSettings : Persona} thread=${thread} scene=${thread.scene} />`;
}

/** @param {{ thread: Thread, scene: Scene }} props */
function SceneSettings({ thread, scene }) {
  const values = scene.current.value;
  const bind = binding(values, (change) => scene.change(change), { scan_depth: 2 });
  const place = (/** @type {boolean} */ asked) => scene.change({ lore_placement: asked ? "file" : "end" });
  return html`
    <div class="stack">
      <${Cast} thread=${thread} scene=${scene} />
      <${Choice} label="Turn order" hint=${ORDERS[values.order][1]} ...${bind("order")}
        choices=${Object.entries(ORDERS).map(([order, [name]]) => [order, name])} />
      <${Persona} scene=${scene} />
      <${BackgroundField} scene=${scene} />
      ${
        !isManaged.value &&
        html`<${CountedField} label="Scenario" rows=${3} placeholder="Where and when, and what is at stake…"
          hint="Replaces the cards’ own." ...${bind("scenario")} />`
      }
    </div>
    ${
      !isManaged.value &&
      html`<${Fold} title="Author’s note">
        <${NoteFields} label="Note" hint="Steers the story." placeholder="Keep it tense. A storm is coming…" ...${bind("note")} />
      <//>`
    }
    <${Fold} title="Lore">
      <${AttachedBooks} ...${bind("lorebooks")} />
      <${Switch} label="Place lore where its file asks" value=${values.lore_placement === "file"} onChange=${place}
        hint="Slower, since the story is read again when lore changes. Otherwise, what comes and goes is put at its depth or near the end." />
      <${NumberField} label="Scan depth" hint="How many recent messages are searched for keys." ...${WHOLE_NUMBER}
        ...${bind("scan_depth")} />
      <${NumberField} label="Token budget" hint="The most that lore may take of the context." placeholder="Automatic"
        ...${WHOLE_NUMBER} ...${bind("lore_budget")} />
    <//>
    ${!isManaged.value && html`<${Fold} title="Regex scripts"><${OwnScripts} /><//>`}
  `;
}

/** @param {{ thread: Thread, scene: Scene }} props */
function Cast({ thread, scene }) {
  const own = useItems("character");
  const cast = scene.cast.value;
  const rows = cast.map((member, place) => {
    const { id, name, muted, colour } = member;
    const items = [
      !isManaged.value &&
        !!own?.some((item) => item.id === id) && { label: "Edit the card", icon: Pencil, run: () => editItem(member) },
      ...absenceItems(thread, id),
      place > 0 && { label: "Move up", icon: ArrowUp, run: () => scene.move(id, -1) },
      place < cast.length - 1 && { label: "Move down", icon: ArrowDown, run: () => scene.move(id, 1) },
      { label: "Remove from the scene", icon: X, danger: true, run: () => scene.remove(id) },
    ];
    const paint = withValue((colour) => scene.changeMember(id, { colour }));
    return html`<li key=${id} class=${muted ? "silent" : ""}>
      <${Portrait} of=${member} /><strong class="grows clipped"><bdi>${name}</bdi></strong>
      <${AwayBadge} thread=${thread} id=${id} />
      <input type="color" class="swatch" aria-label="Colour of ${name}" title="Colour" value=${colour} onInput=${paint} />
      <${IconButton} icon=${muted ? VolumeX : Volume2} label="Mute ${name}" aria-pressed=${!!muted}
        onClick=${() => scene.changeMember(id, { muted: !muted })} />
      <${Menu} label="Options for ${name}" items=${items} />
    </li>`;
  });
  return html`<div class="listed">
    <ul class="rows" aria-label="Characters">${rows}</ul>
    <${WithDialog}>
      <button class="button"><${Icon} of=${Plus} />Add characters</button>
      <${Picker} kind="character" title="Add characters" action="Add" taken=${scene.current.value.cast.map(({ character }) => character)}
        onPick=${(/** @type {string[]} */ ids) => scene.add(ids)} />
    <//>
  </div>`;
}

/** @param {{ scene: Scene }} props */
function Persona({ scene }) {
  const personas = useItems("persona") ?? [];
  const playAs = (/** @type {string | null} */ id) => scene.playAs(id);
  const hint = html`Who you are in the story.${" "}
    <button class="link" onClick=${() => createItem("persona", playAs)}>New persona</button>`;
  return html`<${Choice} label="You play" hint=${hint} value=${scene.persona.value} onChange=${playAs}
    choices=${[[null, "No persona"], ...personas.map(({ id, name }) => [id, name])]} />`;
}
