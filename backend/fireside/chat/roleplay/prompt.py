"""A scene's prompt: one fixed system prompt, the turns under their speakers' names, and notes that come and go.

The window is chosen without the notes, in a context that leaves them room. So lore never moves it.
"""

import time
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from itertools import accumulate

import msgspec

from fireside.chat import records
from fireside.chat.prompt.branch import Witnessed
from fireside.chat.prompt.builder import History, Prompt, Turn, longest_prompt
from fireside.chat.records import Layout, Script
from fireside.chat.roleplay import layouts, prompt_text, scripting, world_info
from fireside.chat.roleplay.cast import THE_NARRATOR, LoadedScene, Speaker
from fireside.chat.roleplay.macros import without_comments
from fireside.chat.roleplay.meanings import Meanings
from fireside.chat.roleplay.notes import NOTE_OVERHEAD, SceneNotes
from fireside.chat.roleplay.scene_lore import SceneLore, texts_at
from fireside.chat.roleplay.story_macros import StoryMacros
from fireside.chat.roleplay.world_info import Activation
from fireside.chat.store.database import Database
from fireside.errors import ContextLengthError
from fireside.model.vision.config import Vision
from fireside.text.chat_format import ChatFormat
from fireside.text.messages import Message
from fireside.text.tokenizer import Tokenizer

_TRANSCRIPT = r"{% for m in messages %}{{ m.content + ('\n\n' if m.role == 'system' else '\n') }}{% endfor %}"


def with_scene(database: Database, history: History, person: str, meanings: Meanings) -> History:
    """`history` as a SceneHistory, if its conversation is a scene."""
    if not history.state.scene:
        return history
    with database.read() as db:
        scene = LoadedScene.load(db, msgspec.structs.replace(history.state, leaf=history.leaf), history.view)
        scripts = scripting.in_force(db, history.state, scene)
    chat, problems = scripting.for_prompt(scripts, scene, history.turns)
    settings = msgspec.structs.replace(history.state.settings, pin_system=True)
    loaded = {each.name: getattr(history, each.name) for each in fields(History)}
    loaded.update(state=msgspec.structs.replace(history.state, settings=settings), turns=[])
    history = SceneHistory(
        **loaded, scene=scene, person=person, chat=chat, scripts=scripts, problems=problems, meanings=meanings
    )
    turns = history.example_turns()
    for turn in history.chat:
        turns += history.lines(turn, turns)
    return replace(history, turns=turns, reserved=history.reserved + history.room_for_notes())


@dataclass(frozen=True, kw_only=True)
class SceneHistory(History):
    """Its `turns` are what the model reads, and `chat` the messages that they were made from."""

    scene: LoadedScene
    person: str
    chat: list[Turn]
    scripts: list[Script]
    problems: list[str]  # of the scripts
    meanings: Meanings
    speaker: Speaker | None = None  # of the coming reply, once that is known
    now: float = field(default_factory=time.time)  # for the macros of notes

    @cached_property
    def format(self) -> ChatFormat:
        chosen = super().format
        if self.state.settings.instruct:
            return chosen.with_variables(user=self.scene.host.name, char=self._macros.static(None).names["char"])
        return _transcript(chosen.tokenizer, chosen.vision) if self.scene.cast and chosen.name == "plain" else chosen

    @property
    def instructions(self) -> str:
        return self._instructions([each for each in self.activations if each.source.rule.is_always_active])

    @property
    def has_cast(self) -> bool:
        return bool(self.scene.cast)

    @property
    def stop_strings(self) -> list[str]:
        speakers = (*self.scene.players.values(), *self.scene.cast, *[THE_NARRATOR] * self.has_cast)
        return [*self._layout.stop, *prompt_text.name_stop_strings([each.name for each in speakers])]

    @cached_property
    def lore(self) -> SceneLore:
        return SceneLore(self.scene, self._macros, self.scripts, self.meanings, self.model.info.context, self.count)

    @cached_property
    def activations(self) -> list[Activation]:
        _ = self._opening  # first, since lore may read the variables that a card sets
        return self.lore.activations(self.chat, self.speaker)

    def as_given(self, old: Sequence[Witnessed]) -> list[str]:
        return list(map(without_comments, scripting.for_recall(self.scripts, self.scene, old, super().as_given(old))))

    @property
    def rewriting(self) -> Hashable:
        return msgspec.msgpack.encode(self.scripts)

    def said_from(self, start: int) -> list[Message]:
        """Without the example dialogues, which a small model would report as events."""
        turns = self.turns_from(start)
        if self._has_examples and self._gives_examples and not start:
            turns[0] = Message("user", prompt_text.CHAT_START)
        return turns

    def plus(self, message: Message, id: str | None = None) -> "SceneHistory":
        if message.role == "user" and not message.name:
            message = msgspec.structs.replace(message, name=self.scene.player(self.person).name)
        turn = Turn(id, self._depth, message)
        (turn,) = scripting.for_prompt(self.scripts, self.scene, [turn])[0] or [turn]
        return replace(self, turns=self.turns + self.lines(turn, self.turns), chat=[*self.chat, turn])

    def begin_reply(
        self, speaker: Speaker, text: str = "", ids: Sequence[int] = (), id: str | None = None
    ) -> "SceneHistory":
        """With the reply begun, so that its prompt is one with `continue_last`. Lore does not look at the reply."""
        turn = Turn(id, self._depth, Message("assistant", text, speaker.name or None, ids))
        turns = self.turns
        if speaker.role != "assistant" and self.format.name != "transcript":
            turns = [*turns, Turn(id, self._depth, Message("user", self._impersonation_nudge(speaker)))]
        return replace(self, turns=turns + self.lines(turn, turns, is_open=True), speaker=speaker)

    def begin_stored_reply(self, reply: records.Message, token_ids: Sequence[int]) -> "SceneHistory":
        speaker = Speaker(reply.speaker, reply.name or "", reply.role)
        return replace(self, now=reply.created).begin_reply(speaker, reply.content, token_ids, reply.id)

    def reply_prompt(self, reply: records.Message, token_ids: Sequence[int]) -> Prompt:
        return self._begun_prompt(reply, token_ids, reasoning=reply.reasoning)

    def reasoning_prompt(self, reply: records.Message) -> Prompt | None:
        if not self._names_turns or self.reasoning_effort == "none" or not self.format.can_reason:
            return None
        return self._begun_prompt(reply, (), content="", reasoning=reply.reasoning or f"It is {reply.name}'s turn.")

    def prompt(self, *, continue_last: bool = False) -> Prompt:
        """With no speaker it ends where the next one's name goes."""
        if not continue_last and (nudge := self._nudge(self.turns, self._depth, None)):
            return replace(self, turns=self.turns + nudge).prompt()
        try:
            bare = super().prompt(continue_last=continue_last)
        except ContextLengthError:
            if self.reserved:
                return replace(self, reserved=0).prompt(continue_last=continue_last)
            if self.scene.cast and (size := self.count(self.instructions)) > self.model.info.context * 3 // 4:
                raise ContextLengthError(
                    f"The scene's cards and constant lore take about {size:,} tokens of the model's context of "
                    f"{self.model.info.context:,}. Remove a character, or load the model with a larger context."
                ) from None
            raise
        messages = self._with_notes(bare)
        if messages == bare.messages:
            return bare
        tokens = self.format.encode(messages, continue_last=continue_last)
        return bare._replace(tokens=tokens, messages=messages) if len(tokens) <= longest_prompt(self) else bare

    def example_turns(self) -> list[Turn]:
        """Example dialogues are a turn and not part of the system prompt, so they are the first to be dropped."""
        if not self._has_examples:
            return []
        separator = self._layout.example_separator
        samples = prompt_text.examples(self.scene, self._macros.static, separator) if self._gives_examples else []
        sizes = accumulate(map(self.count, samples))
        kept = [sample for sample, size in zip(samples, sizes, strict=True) if size <= self.model.info.context // 5]
        text = prompt_text.joined([*kept, self._macros.static(None).expand(self._chat_start)])
        return [Turn(None, 0, Message("user", text or prompt_text.CHAT_START))]

    def lines(self, turn: Turn, before: list[Turn], *, is_open: bool = False) -> list[Turn]:
        """What the model reads for one message, after the turns `before`."""
        message = turn.message
        text = message.content if is_open else without_comments(message.content).rstrip()
        if not self.scene.cast or (message.role == "system" and not message.name):
            return [turn._replace(message=msgspec.structs.replace(message, content=text))]
        first = self.model.tokenizer.token_bytes(message.token_ids[0]) if message.token_ids else None
        abuts = not text[:1].strip() or (first and text.encode().startswith(first))  # as the model wrote it
        if turn.audience.whisper and message.role != "assistant":  # or it would be answered as if all had heard
            hearers = [
                each.name for each in self.scene.cast if each.id in turn.audience.whisper and each.id != turn.speaker
            ]
            text, abuts = f"{prompt_text.whisper_mark(hearers)} {text}", False
        if self._names_turns or message.role == "system":
            text = f"{self.scene.name_of(message)}:{'' if abuts else ' '}{text}"
        name = self.scene.name_of(message) if self.state.settings.instruct else None  # for its sequences
        if message.role != "assistant":
            return [turn._replace(message=Message("user", text, name, pictures=message.pictures))]
        return [
            *self._nudge(before, turn.depth, turn.id),
            turn._replace(message=Message("assistant", text, name, message.token_ids)),
        ]

    def room_for_notes(self) -> int:
        """The most that they can take. It depends on the scene alone, or the window would not stay put."""
        if self._layout is not layouts.USUAL:
            _ = self._opening  # a preset's notes may be made of variables that its opening sets
        return min(self._notes.room(self.count) + self.lore.room(NOTE_OVERHEAD), self.model.info.context // 2)

    def _begun_prompt(self, reply: records.Message, token_ids: Sequence[int], **changes: str) -> Prompt:
        begun = self.begin_stored_reply(reply, token_ids)
        *turns, last = begun.turns
        begun = replace(begun, turns=[*turns, last._replace(message=msgspec.structs.replace(last.message, **changes))])
        prompt = begun.prompt(continue_last=True)
        return prompt._replace(
            lore=world_info.timed_effects(begun.activations), variables=begun._macros.changed_variables()
        )

    def _with_notes(self, bare: Prompt) -> list[Message]:
        dropping = bare.start > 0
        turns = bare.messages[len(self.system_messages(bare.summary, dropping=dropping)) :]
        messages, end = [], 0
        lore = [each for each in self.activations if each.used and not self.lore.is_in_system_prompt(each.source.rule)]
        is_answering = bool(self.chat) and self.chat[-1].message.role != "assistant"
        for note in sorted(self._notes.for_reply(lore, self.speaker, is_answering), key=lambda note: -note.depth):
            depth = self.chat[-min(note.depth, len(self.chat))].depth if note.depth and self.chat else self._depth
            later = len(self.turns) - bisect_left(self.turns, depth, self._has_examples, key=lambda turn: turn.depth)
            start, end = end, max(len(turns) - max(later, bool(self.speaker)), end)
            text = f"[{note.text}]" if self.format.name == "transcript" and note.text[0] != "[" else note.text
            messages += [*turns[start:end], Message(note.role, text)]
        opening = self.system_messages(
            bare.summary, dropping=dropping, instructions=self._instructions(self.activations)
        )
        return [*opening, *messages, *turns[end:]]

    @property
    def _notes(self) -> SceneNotes:
        return SceneNotes(self.scene, self._macros, self._layout, self.state.settings.post_history)

    def _instructions(self, activations: list[Activation]) -> str:
        placed = [each for each in activations if each.used and self.lore.is_in_system_prompt(each.source.rule)]
        return self._opening.text({position: texts_at(placed, position) for position in layouts.POSITIONS})

    @cached_property
    def _opening(self) -> layouts.UsualOpening | layouts.LaidOutOpening:
        given = self.scene, self.state.settings, self._macros.static
        is_usual = self._layout is layouts.USUAL
        return layouts.UsualOpening(*given) if is_usual else layouts.LaidOutOpening(self._layout, *given)

    @cached_property
    def _macros(self) -> StoryMacros:
        return StoryMacros(self.scene, self.chat, self.model.info.name, self.now)

    @property
    def _layout(self) -> Layout:
        return (self.state.settings.layout if self.scene.cast else None) or layouts.USUAL

    @property
    def _names_turns(self) -> bool:
        instruct, is_pair = self.state.settings.instruct, len(self.scene.cast) == len(self.scene.players) == 1
        return self.has_cast and not (instruct and is_pair and not instruct.always_names)

    @property
    def _chat_start(self) -> str:
        return self._layout.group_chat_start if len(self.scene.cast) > 1 else self._layout.chat_start

    @property
    def _gives_examples(self) -> bool:
        is_wanted = self._layout.examples and not layouts.has_own_examples(self._layout)
        return is_wanted and any(char.card.mes_example.strip() for char in self.scene.cast)

    def _nudge(self, before: list[Turn], depth: int, id: str | None) -> list[Turn]:
        """A template would merge two replies in a row, or its model has never seen them, so a nudge parts them."""
        is_needed = before and before[-1].message.role == "assistant" and self.format.name != "transcript"
        return [Turn(id, depth, Message("user", prompt_text.CONTINUE_NUDGE))] if is_needed and self.scene.cast else []

    def _impersonation_nudge(self, speaker: Speaker) -> str:
        own = self._layout.impersonation if speaker.role == "user" else ""
        macros = self._macros.dry_run().with_names(user=speaker.name)
        return macros.expand(own) or prompt_text.impersonation_nudge(speaker)

    @property
    def _depth(self) -> int:
        return self.chat[-1].depth + 1 if self.chat else 0

    @property
    def _has_examples(self) -> bool:
        return self.has_cast and self.is_whole and (bool(self._chat_start.strip()) or self._gives_examples)


@lru_cache(maxsize=1)
def _transcript(tokenizer: Tokenizer, vision: Vision | None) -> ChatFormat:
    """The plain format, for turns that already begin with their names."""
    return ChatFormat("transcript", _TRANSCRIPT, tokenizer, (), vision)
