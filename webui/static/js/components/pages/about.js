import { html } from "htm/preact";
import { Pencil, Trash2 } from "lucide";
import { useState } from "preact/hooks";
import { forgetFact, profile, profileChanges, saveFact } from "../../stores/profile.js";
import { FormDialog } from "../ui/dialog.js";
import { Pending } from "../ui/fetched.js";
import { binding, Switch, TextField } from "../ui/fields.js";
import { IconButton } from "../ui/icon.js";
import { Page } from "./page.js";

/** @import { ProfileFact as Fact } from "../../services/shapes.js" */

/** @type {(most: number) => (text: string) => string} */
const atMost = (most) => (text) => {
  if (text.length > most) throw new Error(`That is more than ${most.toLocaleString()} characters. Shorten it.`);
  return text;
};

export function AboutPage() {
  const [editing, setEditing] = useState(/** @type {Partial<Fact> | null} */ (null));
  const now = profile.value;
  if (!now) return html`<${Page} title="About you"><${Pending} /><//>`;
  const bind = binding(now, (change) => profileChanges.add(change));
  const row = (/** @type {Fact} */ fact) => html`<li key=${fact.id}>
    <p class="grows" dir="auto">${fact.text}</p>
    <${IconButton} icon=${Pencil} label="Edit “${fact.text}”" onClick=${() => setEditing(fact)} />
    <${IconButton} icon=${Trash2} label="Forget “${fact.text}”" onClick=${() => forgetFact(fact)} />
  </li>`;
  return html`<${Page} title="About you">
    <p class="muted">The model is told this in your own chats. It stays out of stories, and out of any conversation that is shared.</p>
    <div class="card stack">
      <${TextField} label="What to call you" placeholder="Your name" read=${atMost(200)} ...${bind("name")}
        hint="It also stands for {{user}} in instructions." />
      <${TextField} label="About me" rows=${4} placeholder="I teach geography in Leeds, and like short answers."
        hint="A few lines are enough." read=${atMost(2000)} ...${bind("about")} />
      <${Switch} label="Tell it the date" hint="By this device’s calendar." ...${bind("tells_date")} />
    </div>
    <h2>What it remembers</h2>
    <p class="muted">Begin a message with “Remember that…”, or add something here.</p>
    ${now.facts.length > 0 && html`<ul class="rows card" aria-label="Remembered">${now.facts.map(row)}</ul>`}
    <div class="buttons"><button class="button" onClick=${() => setEditing({})}>Add a fact</button></div>
    ${editing && html`<${FactDialog} ...${editing} onClose=${() => setEditing(null)} />`}
  <//>`;
}

/** @param {{ id?: string, text?: string, onClose: () => void }} props */
export function FactDialog({ id, text: first = "", onClose }) {
  const [text, setText] = useState(first.slice(0, 500));
  const save = () => saveFact(text.trim(), id);
  return html`<${FormDialog} title="Remember across chats" canSave=${!!text.trim()} onSave=${save} onClose=${onClose}>
    <${TextField} label="Fact" rows=${3} placeholder="My daughter Ida is allergic to nuts." value=${text}
      hint="You can change or delete it under About you." read=${atMost(500)} onChange=${setText} />
  <//>`;
}
