"""A reply in a scene: it finds its speaker, stops before another's lines, and brings on the next turn."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from fireside.chat.conversations.settings import sampling_for
from fireside.chat.generation import tokens
from fireside.chat.generation.reply import MAX_STOP_STRINGS, Reply
from fireside.chat.prompt.builder import History, keep_window
from fireside.chat.records import Message, MessageStatus, Token
from fireside.chat.roleplay import prompt_text, turn_order, world_info
from fireside.chat.roleplay.cast import THE_NARRATOR, Speaker
from fireside.chat.roleplay.prompt import SceneHistory, with_scene
from fireside.chat.roleplay.turn_order import Round
from fireside.chat.store import messages
from fireside.engine.messages import Failed, Finished, TokenDelta, Usage
from fireside.engine.settings import Sampling
from fireside.errors import FiresideError
from fireside.worker.remote import RemoteModel


class SceneReply(Reply):
    def __init__(
        self,
        conversation: str,
        person: str,
        message: Message,
        known_tokens: Sequence[Token] = (),
        *,
        turns: Round,
        follow: Callable[["SceneReply", Speaker, Usage | None], None],
        choosing: Usage | None = None,
        insists: bool = False,
    ) -> None:
        """`follow` adds the next turn. `choosing` is what it took to choose this one's speaker, if that is done."""
        super().__init__(conversation, person, message, known_tokens, insists=insists)
        self.turns = turns
        self._follow_with = follow
        self._choosing = choosing

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def _write(self, model: RemoteModel) -> MessageStatus:
        history = self._history(model)
        if isinstance(history, SceneHistory) and history.scene.cast and not self._message.name:
            speaker, self._choosing = self._choose(history, self.turns)
            if not speaker:
                return "stopped"
            self._message = replace(self._message, name=speaker.name, speaker=speaker.id)
            with self._database.write() as db:
                messages.save_reply(db, self.conversation, self._message, announce=True)
        status = super()._write(model)
        if self._usage and self._choosing:
            self._usage = _including(self._usage, self._choosing)
        if status == "done":
            self.text = self.text.rstrip()
        if status in ("done", "length") and self.turns.turns != 1:
            with suppress(FiresideError):  # this turn is whole, and the next request will meet the same trouble
                self._bring_on_next(model)
        return status

    def _bring_on_next(self, model: RemoteModel) -> None:
        """While this one is still open, so that the run has no gap in which a stop could be missed."""
        self._save(self._message)
        history = with_scene(self._database, History.load(self._database, model, self.conversation), self.person)
        if history.state.leaf == self.id and isinstance(history, SceneHistory):
            speaker, usage = self._choose(history, self.turns.next())
            if speaker and speaker.role == "assistant":
                self._follow_with(self, speaker, usage)

    def _choose(self, history: SceneHistory, run: Round) -> tuple[Speaker | None, Usage | None]:
        """The model begins the next turn, held to the names. So the turn itself finds its whole prompt cached."""
        speakers = {f"{each.name}:": each for each in reversed(turn_order.candidates(history.scene, history.chat, run))}
        if len(speakers) < 2:
            return next(iter(speakers.values()), None), None
        grammar = f'start: " "? ({" | ".join(json.dumps(name, ensure_ascii=False) for name in speakers)})'
        given = sampling_for(history.model, history.state.settings)
        sampling = Sampling(temperature=given.temperature, top_p=1, seed=given.seed, adapter=given.adapter)
        prompt = history.prompt()
        keep_window(self._database, history.state, prompt)
        written = ""
        for event in self._start(history, prompt.tokens, sampling, grammar):
            match event:
                case TokenDelta():
                    written += event.text
                case Failed():
                    raise FiresideError(event.message)
                case Finished(reason="cancelled"):
                    break
                case Finished():  # a full context may have cut the name short
                    begun = (speaker for name, speaker in speakers.items() if name.startswith(written.strip()))
                    return speakers.get(written.strip()) or next(begun, None), event.usage
                case _:
                    self.delay = event
                    self._on_growth()
        return None, None

    def _history(self, model: RemoteModel) -> History:
        return with_scene(self._database, super()._history(model), self.person)

    def _prompt(self, history: History) -> list[int]:
        if not isinstance(history, SceneHistory):  # the scene was taken away while this waited
            return super()._prompt(history)
        speaker = Speaker(self._message.speaker, self._message.name or "", self._message.role)
        history = history.begin_reply(speaker, self.text, tokens.generated_ids(self._tokens), self.id)
        prompt = history.prompt(continue_last=True)
        keep_window(self._database, history.state, prompt)
        self._message = replace(self._message, lore=world_info.timed_effects(history.activations))
        return prompt.tokens

    def _sampling(self, history: History, written: int) -> Sampling:
        sampling = super()._sampling(history, written)
        if not isinstance(history, SceneHistory):
            return sampling
        scene = history.scene
        names = [each.name for each in (*scene.players.values(), *scene.cast, *[THE_NARRATOR] * bool(scene.cast))]
        return replace(sampling, stop=(*sampling.stop, *prompt_text.name_stop_strings(names))[:MAX_STOP_STRINGS])

    def _grown(self, text: str) -> str:
        """The space after the speaker's name is not the reply's."""
        return self.text + text if self.text else text.removeprefix(" ")


def _including(usage: Usage, choosing: Usage) -> Usage:
    """Tokens that were read to choose the speaker do not count as reused."""
    return replace(
        usage,
        cached_tokens=max(usage.cached_tokens - (choosing.prompt_tokens - choosing.cached_tokens), 0),
        first_token_seconds=usage.first_token_seconds + choosing.first_token_seconds,
    )
