"""A scene's prompt: one fixed system prompt, the turns under their speakers' names, and notes that come and go.

The window is chosen without the notes, in a context that leaves them room. So lore never moves it.
"""

import time
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate, takewhile

import msgspec

from fireside.chat import records
from fireside.chat.library_items import Position
from fireside.chat.prompt.builder import History, Prompt, Turn, reply_room
from fireside.chat.records import Note
from fireside.chat.roleplay import prompt_text, world_info
from fireside.chat.roleplay.cast import THE_NARRATOR, CastCharacter, LoadedScene, Speaker
from fireside.chat.roleplay.macros import Macros, without_comments
from fireside.chat.roleplay.rules import Rule
from fireside.chat.roleplay.world_info import Activation, BookEntry, ScanContext
from fireside.chat.store.database import Database
from fireside.errors import ContextLengthError
from fireside.model.vision.config import Vision
from fireside.text.chat_format import ChatFormat
from fireside.text.messages import Message
from fireside.text.tokenizer import Tokenizer

NOTE_OVERHEAD = 8  # tokens of a template around a note, about
_IN_SYSTEM_PROMPT = ("before_character", "after_character", "before_examples", "after_examples")
_TRANSCRIPT = r"{% for m in messages %}{{ m.content + ('\n\n' if m.role == 'system' else '\n') }}{% endfor %}"


def with_scene(database: Database, history: History, person: str) -> History:
    """`history` as a SceneHistory, if its conversation is a scene."""
    if not history.state.scene:
        return history
    with database.read() as db:
        scene = LoadedScene.load(db, history.state, history.view)
    state = msgspec.structs.replace(
        history.state, settings=msgspec.structs.replace(history.state.settings, pin_system=True)
    )
    loaded = history.is_whole, history.reserved, history.documents
    history = SceneHistory(
        history.model,
        state,
        [],
        *loaded,
        background=history.background,
        view=history.view,
        scene=scene,
        person=person,
        chat=history.turns,
    )
    turns = history.example_turns()
    for turn in history.chat:
        turns += history.lines(turn, turns[-1] if turns else None)
    return replace(history, turns=turns, reserved=history.reserved + history.room_for_notes())


@dataclass(frozen=True, kw_only=True)
class SceneHistory(History):
    """Its `turns` are what the model reads, and `chat` the messages that they were made from."""

    scene: LoadedScene
    person: str
    chat: list[Turn]
    speaker: Speaker | None = None  # of the coming reply, once that is known
    now: float = field(default_factory=time.time)  # for the macros of notes

    @cached_property
    def format(self) -> ChatFormat:
        chosen = super().format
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
        return prompt_text.name_stop_strings([each.name for each in speakers])

    @cached_property
    def activations(self) -> list[Activation]:
        _ = self._definitions  # first, since lore may read the variables that a card sets
        sources = []
        for (_, book, rules), char in self.scene.books:
            assert book
            macros = {True: self._static_macros(char), False: self._turn_macros(char)}
            sources += [BookEntry(rule, book, macros[self._is_in_system_prompt(rule)]) for rule in rules]
        round_turns = self._round_turns
        earlier = self.chat[: len(self.chat) - round_turns]
        depth = earlier[-1].depth + 1 if earlier else 0
        context = ScanContext(
            lines=[f"{self._name(turn.message)}: {without_comments(turn.message.content)}" for turn in self.chat],
            depth=depth,
            replies=sum(turn.message.role == "assistant" for turn in earlier),
            ages={hash: depth - turn.depth for turn in earlier for hash in turn.lore},
            scan_depth=self.scene.settings.scan_depth,
            seed=str(self.scene.settings.began),
            round_turns=round_turns,
        )
        return world_info.scan(sources, context, self._lore_budget, self._count)

    def plus(self, message: Message, id: str | None = None) -> "SceneHistory":
        if message.role == "user" and not message.name:
            message = msgspec.structs.replace(message, name=self.scene.player(self.person).name)
        turn = Turn(id, self._depth, message)
        return replace(self, turns=self.turns + self.lines(turn, self._last_line), chat=[*self.chat, turn])

    def begin_reply(
        self, speaker: Speaker, text: str = "", ids: Sequence[int] = (), id: str | None = None
    ) -> "SceneHistory":
        """With the reply begun, so that its prompt is one with `continue_last`. Lore does not look at the reply."""
        turn = Turn(id, self._depth, Message("assistant", text, speaker.name or None, ids))
        turns = self.turns
        if speaker.role != "assistant" and self.format.name != "transcript":
            turns = [*turns, Turn(id, self._depth, Message("user", prompt_text.impersonation_nudge(speaker)))]
        return replace(
            self, turns=turns + self.lines(turn, turns[-1] if turns else None, is_open=True), speaker=speaker
        )

    def begin_stored_reply(self, reply: records.Message, token_ids: Sequence[int]) -> "SceneHistory":
        speaker = Speaker(reply.speaker, reply.name or "", reply.role)
        return replace(self, now=reply.created).begin_reply(speaker, reply.content, token_ids, reply.id)

    def reply_prompt(self, reply: records.Message, token_ids: Sequence[int]) -> Prompt:
        return self._begun_prompt(reply, token_ids, reasoning=reply.reasoning)

    def reasoning_prompt(self, reply: records.Message) -> Prompt | None:
        if not self.has_cast or self.reasoning_effort == "none" or not self.format.can_reason:
            return None
        return self._begun_prompt(reply, (), content="", reasoning=reply.reasoning or f"It is {reply.name}'s turn.")

    def prompt(self, *, continue_last: bool = False) -> Prompt:
        """With no speaker it ends where the next one's name goes."""
        nudge = [] if continue_last else self._nudge(self._last_line, self._depth, None)
        if nudge:
            return replace(self, turns=self.turns + nudge).prompt()
        try:
            bare = super().prompt(continue_last=continue_last)
        except ContextLengthError:
            if self.reserved:
                return replace(self, reserved=0).prompt(continue_last=continue_last)
            if self.scene.cast and (size := self._count(self.instructions)) > self.model.info.context * 3 // 4:
                raise ContextLengthError(
                    f"The scene's cards and constant lore take about {size:,} tokens of the model's context of "
                    f"{self.model.info.context:,}. Remove a character, or load the model with a larger context."
                ) from None
            raise
        messages = self._with_notes(bare)
        if messages == bare.messages:
            return bare
        tokens = self.format.encode(messages, continue_last=continue_last)
        if len(tokens) <= self.model.info.context - max(reply_room(self.model, self.state.settings) // 2, 1):
            return bare._replace(tokens=tokens, messages=messages)
        return bare

    def example_turns(self) -> list[Turn]:
        """Example dialogues are a turn and not part of the system prompt, so they are the first to be dropped."""
        if not self._has_examples:
            return []
        samples = prompt_text.examples(self.scene, self._static_macros)
        sizes = accumulate(map(self._count, samples))
        kept = [sample for sample, size in zip(samples, sizes, strict=True) if size <= self.model.info.context // 5]
        return [Turn(None, 0, Message("user", prompt_text.joined([*kept, prompt_text.CHAT_START])))]

    def lines(self, turn: Turn, before: Turn | None, *, is_open: bool = False) -> list[Turn]:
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
        text = f"{self._name(message)}:{'' if abuts else ' '}{text}"
        if message.role != "assistant":
            return [turn._replace(message=Message("user", text, pictures=message.pictures))]
        return [
            *self._nudge(before, turn.depth, turn.id),
            turn._replace(message=Message("assistant", text, None, message.token_ids)),
        ]

    def room_for_notes(self) -> int:
        """The most that they can take. It depends on the scene alone, or the window would not stay put."""
        cards = [(char.card.depth_prompt.text, char.card.post_history_instructions) for char in self.scene.cast]
        notes = self._note_size(self.scene.settings.note.text) + max(
            (sum(map(self._note_size, texts)) for texts in cards), default=0
        )
        lore, places = 0, set()
        for rule in (rule for book in self.scene.books for rule in book.parsed.rules if rule.entry.enabled):
            if lore < self._lore_budget and not (rule.is_always_active and self._is_in_system_prompt(rule)):
                lore += self._count(rule.entry.content) + 2
                places.add((rule.entry.depth, rule.entry.role) if rule.entry.position == "depth" else None)
        return min(notes + min(lore, self._lore_budget) + len(places) * NOTE_OVERHEAD, self.model.info.context // 2)

    def place_of(self, fired: Activation) -> str:
        rule = fired.source.rule
        if rule.entry.position == "depth":
            return f"at depth {rule.entry.depth}"
        if self._is_in_system_prompt(rule) or self.scene.settings.lore_placement == "file":
            return rule.entry.position.replace("_", " the ")
        return "near the end"

    def _begun_prompt(self, reply: records.Message, token_ids: Sequence[int], **changes: str) -> Prompt:
        begun = self.begin_stored_reply(reply, token_ids)
        *turns, last = begun.turns
        begun = replace(begun, turns=[*turns, last._replace(message=msgspec.structs.replace(last.message, **changes))])
        return begun.prompt(continue_last=True)._replace(lore=world_info.timed_effects(begun.activations))

    def _with_notes(self, bare: Prompt) -> list[Message]:
        dropping = bare.start > 0
        turns = bare.messages[len(self.system_messages(bare.summary, dropping=dropping)) :]
        messages, end = [], 0
        for note in sorted(self._notes(), key=lambda note: -note.depth):
            depth = self.chat[-min(note.depth, len(self.chat))].depth if note.depth and self.chat else self._depth
            later = len(self.turns) - bisect_left(self.turns, depth, self._has_examples, key=lambda turn: turn.depth)
            start, end = end, max(len(turns) - max(later, bool(self.speaker)), end)
            text = f"[{note.text}]" if self.format.name == "transcript" and note.text[0] != "[" else note.text
            messages += [*turns[start:end], Message(note.role, text)]
        opening = self.system_messages(
            bare.summary, dropping=dropping, instructions=self._instructions(self.activations)
        )
        return [*opening, *messages, *turns[end:]]

    def _notes(self) -> list[Note]:
        settings, speaker = self.scene.settings, self.speaker
        dynamic = [each for each in self.activations if each.used and not self._is_in_system_prompt(each.source.rule)]
        author = self._turn_macros(None).expand(settings.note.text)
        entries = [(each.text, each.source.rule.entry) for each in dynamic]
        notes = [Note(text, entry.depth, entry.role) for text, entry in entries if entry.position == "depth"]
        if settings.lore_placement == "end":
            is_answering = (
                bool(self.chat) and self.chat[-1].message.role != "assistant"
            )  # that message has the last word
            others = [text for text, entry in entries if entry.position != "depth"]
            notes.append(Note(prompt_text.joined(others), int(is_answering)))
        else:
            author = prompt_text.joined([*_texts(dynamic, "before_note"), author, *_texts(dynamic, "after_note")])
        notes.append(msgspec.structs.replace(settings.note, text=author))
        alone = self.scene.cast[0] if len(self.scene.cast) == 1 and not speaker else None
        if char := next((char for char in self.scene.cast if speaker and char.id == speaker.id), alone):
            expand, own = self._turn_macros(char).expand, char.card.depth_prompt
            notes += [Note(expand(own.text), own.depth, own.role), Note(expand(char.card.post_history_instructions))]
        merged: dict[tuple[int, str], Note] = {}
        for note in (note for note in notes if note.text.strip()):
            text = prompt_text.joined([merged.get((note.depth, note.role), Note()).text, note.text])
            merged[note.depth, note.role] = msgspec.structs.replace(note, text=text)
        return list(merged.values())

    def _instructions(self, activations: list[Activation]) -> str:
        placed = [each for each in activations if each.used and self._is_in_system_prompt(each.source.rule)]
        first, *sections = self._definitions
        before, *after = (_texts(placed, position) for position in _IN_SYSTEM_PROMPT)
        return prompt_text.joined([first, *before, *sections, *(text for texts in after for text in texts)])

    @cached_property
    def _definitions(self) -> list[str]:
        instruction = prompt_text.main_prompt(self.scene, self.state.settings.system_prompt, self._static_macros)
        return [instruction, *prompt_text.definitions(self.scene, self._static_macros)]

    @cached_property
    def _variables(self) -> dict[str, str]:
        return {}

    def _static_macros(self, char: CastCharacter | None) -> Macros:
        last = self.chat[-1].message.content if self.chat else ""
        return self.scene.macros(char, self._variables, model=self.model.info.name, lastmessage=last)

    def _turn_macros(self, char: CastCharacter | None) -> Macros:
        return replace(self._static_macros(char), moment=str(self._depth), time=self.now)

    def _is_in_system_prompt(self, rule: Rule) -> bool:
        is_placed_as_asked = rule.is_always_active or self.scene.settings.lore_placement == "file"
        return is_placed_as_asked and rule.entry.position in _IN_SYSTEM_PROMPT

    def _nudge(self, before: Turn | None, depth: int, id: str | None) -> list[Turn]:
        """A template would merge two replies in a row, or its model has never seen them, so a nudge parts them."""
        is_needed = before and before.message.role == "assistant" and self.format.name != "transcript"
        return [Turn(id, depth, Message("user", prompt_text.CONTINUE_NUDGE))] if is_needed and self.scene.cast else []

    def _name(self, message: Message) -> str:
        if message.role == "assistant":
            return message.name or (self.scene.cast[0].name if self.scene.cast else "")
        return message.name or self.scene.host.name

    def _count(self, text: str) -> int:
        return self.model.tokenizer.count(text, 2 * self.model.info.context)

    def _note_size(self, text: str) -> int:
        return self._count(text) + NOTE_OVERHEAD if text else 0

    @property
    def _round_turns(self) -> int:
        """How many characters have answered the last other message, while more of them still may."""
        answers = sum(1 for _ in takewhile(lambda turn: turn.message.role == "assistant", reversed(self.chat)))
        return answers if answers < min(len(self.scene.cast), len(self.chat)) else 0

    @property
    def _depth(self) -> int:
        return self.chat[-1].depth + 1 if self.chat else 0

    @property
    def _has_examples(self) -> bool:
        return bool(self.scene.cast) and self.is_whole

    @property
    def _last_line(self) -> Turn | None:
        return self.turns[-1] if self.turns else None

    @property
    def _lore_budget(self) -> int:
        budget, context = self.scene.settings.lore_budget, self.model.info.context
        return context // 4 if budget is None else min(budget, context // 2)


def _texts(activations: list[Activation], position: Position | str) -> list[str]:
    return [each.text for each in activations if each.source.rule.entry.position == position]


@lru_cache(maxsize=1)
def _transcript(tokenizer: Tokenizer, vision: Vision | None) -> ChatFormat:
    """The plain format, for turns that already begin with their names."""
    return ChatFormat("transcript", _TRANSCRIPT, tokenizer, (), vision)
