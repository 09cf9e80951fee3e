// What a scene adds around the text box: the cast above it, and the choice of a voice inside it.

import { html } from "htm/preact";
import { DoorClosed, FastForward, Feather, Play, VolumeX, WandSparkles } from "lucide";
import { useState } from "preact/hooks";
import { libraryRevision } from "../../stores/library.js";
import { online } from "../../stores/live.js";
import { NARRATOR } from "../../stores/scene.js";
import { isManaged } from "../../stores/session.js";
import { focusWriting, narrow } from "../../stores/view.js";
import { WhisperMenu } from "../chat/witnesses.js";
import { Dialog, WithDialog } from "../ui/dialog.js";
import { useFetched } from "../ui/fetched.js";
import { NumberField } from "../ui/fields.js";
import { Icon, IconButton } from "../ui/icon.js";
import { WithPopover } from "../ui/popover.js";
import { useSubmit } from "../ui/submit.js";
import { Portrait } from "./portrait.js";

/** @import { Thread } from "../../stores/thread.js" */
/** @typedef {{ thread: Thread }} Props */

/** @param {Props} props */
export function CastBar({ thread }) {
  const { scene, tree } = thread;
  const saved = tree.conversation.value;
  // Another person's persona is first heard of when they speak as it.
  const lastPersona = tree.path.value.findLast((message) => message.peek().role === "user")?.peek().speaker;
  const who = [saved?.scene?.cast.map(({ character }) => character), saved?.persona, lastPersona].join();
  useFetched(() => scene.loadPlayers(), [who, libraryRevision.value, online.value]);
  if (!scene.current.value.cast.length || !tree.canAct.value) return null;

  const speaking = tree.last.value?.status === "writing" ? tree.last.value.speaker : null;
  const crowded = scene.cast.value.length > (narrow.value ? 1 : 4); // names would not fit, so portraits stand alone
  return html`<div class="cast-bar beside" role="group" aria-label="Cast">
    <div class=${crowded ? "cast-members crowded" : "cast-members"}>
      ${scene.cast.value.map((member) => {
        const isAway = thread.witnesses.away.value.includes(member.id);
        const label = `Have ${member.name} speak${isAway ? " (away)" : member.muted ? " (muted)" : ""}`;
        return html`<button key=${member.id} class=${member.muted || isAway ? "chip silent" : "chip"} aria-label=${label}
          title=${label} aria-current=${member.id === speaking} style=${{ "--voice": member.colour }}
          onClick=${() => thread.reply({ speaker: member.id })}>
          <${Portrait} of=${member} /><bdi class="clipped">${member.name}</bdi>
          ${(isAway || member.muted) && html`<${Icon} of=${isAway ? DoorClosed : VolumeX} />`}
        </button>`;
      })}
    </div>
    <${WhisperMenu} thread=${thread} />
    <${IconButton} icon=${Feather} label="Have the narrator speak" onClick=${() => thread.reply({ speaker: NARRATOR })} />
    <${IconButton} icon=${Play} label="Have the cast go on" onClick=${() => thread.reply()} />
    <${WithDialog}><${IconButton} icon=${FastForward} label="Let the scene run" /><${Run} thread=${thread} /><//>
  </div>`;
}

/** @param {Props & { onClose: () => void }} props */
function Run({ thread, onClose }) {
  const [turns, setTurns] = useState(/** @type {number | null} */ (6));
  const onSubmit = useSubmit(() => {
    onClose();
    thread.reply({ turns: turns ?? 1 });
  });
  return html`<${Dialog} title="Let the scene run" onClose=${onClose}>
    <form class="stack" onSubmit=${onSubmit}>
      <${NumberField} label="Turns" whole min=${1} max=${100} slider=${[1, 30, 1]} value=${turns} onChange=${setTurns}
        hint="The cast plays on without you. Stop, or a message of yours, ends it sooner." />
      <div class="buttons"><button class="button primary" autofocus disabled=${!turns}>Run</button></div>
    </form>
  <//>`;
}

/** @param {Props} props */
export function SpeakerMenu({ thread }) {
  const { scene } = thread;
  const own = { name: "You", ...scene.player(scene.persona.value), id: undefined };
  const voices = isManaged.value ? [own] : [own, ...scene.cast.value, { id: NARRATOR, name: "Narrator" }];
  const chosen = voices.find(({ id }) => id === scene.speaker.value) ?? own;
  const row = (/** @type {(typeof voices)[number]} */ voice) => {
    const choose = () => {
      scene.speakAs(voice.id);
      focusWriting();
    };
    return html`<button role="menuitemradio" class="menu-item" aria-checked=${voice === chosen} onClick=${choose}>
      <${Portrait} of=${voice} /><bdi class="clipped">${voice.name}</bdi>
    </button>`;
  };
  return html`
    <${WithPopover} role="menu" label="Speak as">
      <button class="chip voice" aria-label="Speak as: ${chosen.name}" title="Speak as">
        <${Portrait} of=${chosen} /><bdi class="clipped">${chosen.name}</bdi>
      </button>
      ${voices.map(row)}
    <//>
    <${IconButton} icon=${WandSparkles} label="Write my turn for me" onClick=${() => thread.reply({ speaker: "player" })} />
  `;
}
