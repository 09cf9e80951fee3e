"""The speaker policy of scenes: whose turn a message or a reply is."""

from fireside.chat.errors import ConflictError
from fireside.chat.generation.context import Generate, Round
from fireside.chat.prompt.builder import History
from fireside.chat.records import NARRATOR, Message
from fireside.chat.roleplay import scenes, turn_order
from fireside.chat.roleplay.cast import LoadedScene, Speaker
from fireside.chat.roleplay.prompt import SceneHistory
from fireside.chat.settings import sampling_for
from fireside.chat.store.conversations import State
from fireside.chat.store.transaction import Transaction
from fireside.engine_api.messages import Usage
from fireside.engine_api.settings import Sampling
from fireside.text.grammar import quoted


class SceneSpeakers:
    prepare_message = staticmethod(scenes.prepare_message)

    def answers_unasked(self, state: State) -> bool:
        return not (state.scene and state.scene.cast) or (state.scene.order != "manual" and not _all_muted(state))

    def next_witnesses(self, db: Transaction, state: State) -> list[str]:
        cast = state.scene.cast if state.scene else ()
        return [each.character for each in cast if not (each.muted or each.character in state.away)] or [NARRATOR]

    def assign(
        self, db: Transaction, person: str, state: State, reply: Message, speaker: str | None, replaced: Message | None
    ) -> Message:
        if speaker:
            return scenes.with_speaker(reply, LoadedScene.load(db, state).speaker(person, speaker))
        if replaced and replaced.name and (replaced.role == "assistant" or (state.scene and state.scene.cast)):
            return scenes.with_speaker(reply, Speaker(replaced.speaker, replaced.name, replaced.role))
        if _all_muted(state):
            raise ConflictError("Every character is muted. Unmute one, or choose who speaks.")
        return reply

    def choose(
        self, history: History, round: Round, reply: Message, generate: Generate
    ) -> tuple[Message, Usage | None] | None:
        """The model begins the next turn, held to the names. So the turn itself finds its whole prompt cached."""
        assert isinstance(history, SceneHistory)
        candidates = turn_order.candidates(history.scene, history.chat, round)
        if len(speakers := {f"{each.name}:": each for each in reversed(candidates)}) < 2:
            return (scenes.with_speaker(reply, candidates[0]), None) if candidates else None
        names = f'" "? ({" | ".join(map(quoted, speakers))})'
        given = sampling_for(history.model, history.state.settings)
        sampling = Sampling(temperature=given.temperature, top_p=1, seed=given.seed, adapter=given.adapter)
        output = generate(history.prompt(), sampling, names)
        written = output.text.strip()  # a full context may have cut it short
        begun = (speaker for name, speaker in speakers.items() if name.startswith(written))
        speaker = None if output.finish_reason == "cancelled" else speakers.get(written) or next(begun, None)
        return (scenes.with_speaker(reply, speaker), output.usage) if speaker else None


def _all_muted(state: State) -> bool:
    return bool(state.scene and state.scene.cast and all(member.muted for member in state.scene.cast))
