"""The speaker policy of scenes: whose turn a message or a reply is."""

from typing import Any

from fireside.chat import presets
from fireside.chat.errors import ConflictError
from fireside.chat.generation.context import Generate, Round
from fireside.chat.prompt.builder import History
from fireside.chat.records import Audience, Message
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

    def answers_unasked(self, state: State, audience: Audience) -> bool:
        if not (state.scene and state.scene.cast):
            return not audience.whisper
        return state.scene.order != "manual" and bool(self.listeners(state, audience))

    def listeners(self, state: State, audience: Audience) -> list[str]:
        cast = state.scene.cast if state.scene else ()
        return [each.character for each in cast if not each.muted and audience.includes(each.character)]

    def sampling_of(self, db: Transaction, state: State, reply: Message) -> dict[str, Any]:
        return presets.sampling_in_group(db, state, reply.speaker)

    def assign(
        self, db: Transaction, person: str, state: State, reply: Message, speaker: str | None, replaced: Message | None
    ) -> Message:
        if speaker:
            return scenes.with_speaker(reply, LoadedScene.load(db, state).speaker(person, speaker))
        if replaced and replaced.name and (replaced.role == "assistant" or (state.scene and state.scene.cast)):
            return scenes.with_speaker(reply, Speaker(replaced.speaker, replaced.name, replaced.role))
        if state.scene and state.scene.cast and not self.listeners(state, reply.audience):
            raise ConflictError("Every character is muted, away or not whispered to. Choose who speaks.")
        return reply

    def choose(
        self, history: History, round: Round, reply: Message, generate: Generate
    ) -> tuple[Message, Usage | None] | None:
        """The model begins the next turn, held to the names. So the turn itself finds its whole prompt cached."""
        assert isinstance(history, SceneHistory)
        candidates = turn_order.candidates(history.scene.before(reply.audience), history.chat, round)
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
