// Who hears what: whispering from the text box, the marks in the transcript, and changing them.

import { html } from "htm/preact";
import { BookOpenCheck, Check, DoorClosed, DoorOpen, Ear, X } from "lucide";
import { useState } from "preact/hooks";
import { listed } from "../../rendering/format.js";
import { me } from "../../stores/session.js";
import { focusWriting } from "../../stores/view.js";
import { asWitness, includes } from "../../stores/witnesses.js";
import { Portrait } from "../story/portrait.js";
import { FormDialog } from "../ui/dialog.js";
import { Switch } from "../ui/fields.js";
import { Icon, IconButton } from "../ui/icon.js";
import { WithPopover } from "../ui/popover.js";

/** @import { Thread } from "../../stores/thread.js" */
/** @import { Witness } from "../../stores/witnesses.js" */
/** @import { Props } from "./message.js" */

/** @param {{ all: Witness[], ticked: string[], role: string, onChange: (ids: string[]) => void }} props */
function Ticks({ all, ticked, role, onChange }) {
  return all.map((witness) => {
    const { id, name } = witness;
    const isTicked = ticked.includes(id);
    return html`<button key=${id} type="button" role=${role} class="menu-item tick" aria-checked=${isTicked}
      data-repeats onClick=${() => onChange(isTicked ? ticked.filter((other) => other !== id) : [...ticked, id])}>
      <${Portrait} of=${witness} /><bdi class="clipped grows">${name}</bdi><${Icon} of=${Check} />
    </button>`;
  });
}

/** @param {{ thread: Thread }} props */
export function WhisperMenu({ thread: { witnesses } }) {
  if (!witnesses.areSeveral.value) return null;
  return html`<${WithPopover} role="menu" label="Whisper to">
    <${IconButton} icon=${Ear} label="Whisper" />
    <${Ticks} all=${witnesses.others.value} ticked=${witnesses.whisper.value} role="menuitemcheckbox"
      onChange=${(/** @type {string[]} */ ids) => witnesses.whisperTo(ids)} />
  <//>`;
}

/** @param {{ thread: Thread }} props At the top of the text box, unless everyone will hear what it sends. */
export function Hearers({ thread: { witnesses } }) {
  const whisper = witnesses.whisper.value;
  if (!whisper.length) {
    const isAway = witnesses.away.value.includes(asWitness(me.value));
    return isAway && html`<p class="hearers aside"><${Icon} of=${DoorClosed} />You are away, and can only whisper.</p>`;
  }
  const speakAloud = () => {
    witnesses.whisperTo([]);
    focusWriting();
  };
  return html`<p class="hearers aside">
    <${Icon} of=${Ear} />
    <span class="grows clipped">Whispering to ${listed(witnesses.names(whisper)) || "someone who has left"}</span>
    <${IconButton} icon=${X} label="Speak aloud" onClick=${speakAloud} />
  </p>`;
}

/** @param {Props} props */
export function WhisperMark({ thread, message: { audience } }) {
  if (!audience.whisper) return null;
  return html`<p class="aside"><${Icon} of=${Ear} />Heard only by ${listed(thread.witnesses.names(audience.whisper))}</p>`;
}

/** @param {{ thread: Thread, id: string }} props Above the first message that someone misses, or witnesses again. */
export function Comings({ thread: { tree, witnesses }, id }) {
  const message = tree.find(id);
  if (!message || message.audience.whisper) return null;
  let earlier = tree.find(message.parent);
  while (earlier && (earlier.deleted || earlier.audience.whisper)) earlier = tree.find(earlier.parent);
  const [now, before] = [message.audience.absent ?? [], earlier?.audience.absent ?? []];
  const gone = witnesses.names(now.filter((each) => !before.includes(each)));
  const come = witnesses.names(before.filter((each) => !now.includes(each)));
  const parts = [
    come.length > 0 && `With ${listed(come)} from here`,
    gone.length > 0 && `Without ${listed(gone)} from here`,
  ];
  return parts.some(Boolean) && html`<p class="comings aside">${parts.filter(Boolean).join(" · ")}</p>`;
}

/** @param {Props & { onClose: () => void }} props */
export function AudienceEditor({ thread: { witnesses }, message, onClose }) {
  const all = witnesses.others.value.filter(({ id }) => ![message.speaker, asWitness(message.author)].includes(id));
  const ids = all.map(({ id }) => id);
  const [ticked, setTicked] = useState(ids.filter((id) => includes(message.audience, id)));
  const [isWhisper, setWhisper] = useState(!!message.audience.whisper);
  const save = () => {
    const absent = [...(message.audience.absent ?? []), ...ids].filter((id) => !ticked.includes(id));
    return witnesses.setAudience(message, isWhisper ? { whisper: [asWitness(me.value), ...ticked] } : { absent });
  };
  return html`<${FormDialog} title="Who witnessed this" onSave=${save} onClose=${onClose}>
    <div role="group" aria-label="Witnesses"><${Ticks} all=${all} ticked=${ticked} role="checkbox" onChange=${setTicked} /></div>
    <${Switch} label="It was whispered" value=${isWhisper} onChange=${setWhisper}
      hint="Then nobody learns it by catching up, or by joining later." />
  <//>`;
}

/** @type {(thread: Thread, id: string) => import("../ui/menu.js").Item[]} For the owner’s menu beside a name. */
export function absenceItems({ tree, witnesses }, id) {
  const isAway = witnesses.away.value.includes(id);
  const catchUp = { label: "Catch up", icon: BookOpenCheck, run: () => witnesses.catchUp(id) };
  return [
    {
      label: isAway ? "Bring back" : "Send away",
      icon: isAway ? DoorOpen : DoorClosed,
      run: () => witnesses.toggleAway(id),
    },
    ...(tree.conversation.value?.absentees.includes(id) ? [catchUp] : []),
  ];
}

/** @param {{ thread: Thread, id: string }} props */
export function AwayBadge({ thread, id }) {
  return thread.witnesses.away.value.includes(id) && html`<span class="badge">Away</span>`;
}
