"""A scene's prompt: one steady opening, the turns under their speakers' names, and notes that come and go.

The window is chosen without the notes, in a context that leaves them room. So lore never moves it.
"""

import time
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate

import msgspec

from fireside.chat.prompt.builder import History, Prompt, Turn, reply_room
from fireside.chat.records import Note
from fireside.chat.roleplay import lore, wording
from fireside.chat.roleplay.lore import Fired, Moment, Source
from fireside.chat.roleplay.macros import Macros, without_comments
from fireside.chat.roleplay.rules import Rule
from fireside.chat.roleplay.shapes import Position
from fireside.chat.roleplay.stage import Actor, Speaker, Stage
from fireside.chat.store.database import Database
from fireside.errors import ContextLengthError
from fireside.text.chat_format import ChatFormat
from fireside.text.messages import Message
from fireside.text.tokenizer import Tokenizer

NOTE_OVERHEAD = 8  # tokens of a template around a note, about
_IN_OPENING = ("before_character", "after_character", "before_examples", "after_examples")
_TRANSCRIPT = r"{% for m in messages %}{{ m.content + ('\n\n' if m.role == 'system' else '\n') }}{% endfor %}"


def staged(database: Database, history: History, person: str) -> History:
    """`history` as a Script, if its conversation is a scene."""
    if not history.state.scene:
        return history
    with database.read() as db:
        stage = Stage.load(db, history.state)
    state = msgspec.structs.replace(
        history.state, settings=msgspec.structs.replace(history.state.settings, pin_system=True)
    )
    script = Script(history.model, state, [], history.is_whole, stage=stage, person=person, said=history.turns)
    turns = script.prologue()
    for turn in history.turns:
        turns += script.lines(turn, turns[-1] if turns else None)
    return replace(script, turns=turns, reserved=script.room_for_notes())


@dataclass(frozen=True, kw_only=True)
class Script(History):
    """Its `turns` are what the model reads, and `said` the messages that they were made from."""

    stage: Stage
    person: str
    said: list[Turn]
    speaker: Speaker | None = None  # of the coming reply, once that is known

    @property
    def format(self) -> ChatFormat:
        chosen = super().format
        return _transcript(chosen.tokenizer) if self.stage.cast and chosen.name == "plain" else chosen

    @property
    def instructions(self) -> str:
        return self._instructions([each for each in self.fired if each.source.rule.is_steady])

    @cached_property
    def fired(self) -> list[Fired]:
        _ = self._definitions  # first, since lore may read the variables that a card sets
        sources = []
        for (_, book, rules), actor in self.stage.books:
            assert book
            macros = {True: self._frozen(actor), False: self._live(actor)}
            sources += [Source(rule, book, macros[self._is_in_opening(rule)]) for rule in rules]
        moment = Moment(
            lines=[f"{self._name(turn.message)}: {without_comments(turn.message.content)}" for turn in self.said],
            depth=self._depth,
            replies=sum(turn.message.role == "assistant" for turn in self.said),
            ages={mark: self._depth - turn.depth for turn in self.said for mark in turn.lore},
            scan_depth=self.stage.scene.scan_depth,
            seed=str(self.stage.scene.began),
        )
        return lore.scan(sources, moment, self._lore_budget, self._count)

    def plus(self, message: Message, id: str | None = None) -> "Script":
        if message.role == "user" and not message.name:
            message = msgspec.structs.replace(message, name=self.stage.player(self.person).name)
        turn = Turn(id, self._depth, message)
        return replace(self, turns=self.turns + self.lines(turn, self._last_line), said=[*self.said, turn])

    def spoken_by(self, speaker: Speaker, text: str = "", ids: Sequence[int] = (), id: str | None = None) -> "Script":
        """With the reply begun, so that its prompt is one with `continue_last`. Lore does not look at the reply."""
        turn = Turn(id, self._depth, Message("assistant", text, speaker.name or None, ids))
        turns = self.turns
        if speaker.role != "assistant" and self.format.name != "transcript":
            turns = [*turns, Turn(id, self._depth, Message("user", wording.direction(speaker)))]
        return replace(
            self, turns=turns + self.lines(turn, turns[-1] if turns else None, is_open=True), speaker=speaker
        )

    def prompt(self, *, continue_last: bool = False) -> Prompt:
        """With no speaker it ends where the next one's name goes."""
        cue = [] if continue_last else self._cue(self._last_line, self._depth, None)
        if cue:
            return replace(self, turns=self.turns + cue).prompt()
        try:
            bare = super().prompt(continue_last=continue_last)
        except ContextLengthError:
            if self.reserved:
                return replace(self, reserved=0).prompt(continue_last=continue_last)
            if self.stage.cast and (size := self._count(self.instructions)) > self.model.info.context * 3 // 4:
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

    def prologue(self) -> list[Turn]:
        """Sample dialogues are the first turn and not part of the opening, so they are the first to be dropped."""
        if not self._has_prologue:
            return []
        samples = wording.examples(self.stage, self._frozen)
        sizes = accumulate(map(self._count, samples))
        kept = [sample for sample, size in zip(samples, sizes, strict=True) if size <= self.model.info.context // 5]
        return [Turn(None, 0, Message("user", wording.joined([*kept, wording.BEGINS])))]

    def lines(self, turn: Turn, before: Turn | None, *, is_open: bool = False) -> list[Turn]:
        message = turn.message
        text = message.content if is_open else without_comments(message.content).rstrip()
        if not self.stage.cast or (message.role == "system" and not message.name):
            return [turn._replace(message=msgspec.structs.replace(message, content=text))]
        first = self.model.tokenizer.token_bytes(message.token_ids[0]) if message.token_ids else None
        abuts = not text[:1].strip() or (first and text.encode().startswith(first))  # as the model wrote it
        text = f"{self._name(message)}:{'' if abuts else ' '}{text}"
        if message.role != "assistant":
            return [turn._replace(message=Message("user", text))]
        return [
            *self._cue(before, turn.depth, turn.id),
            turn._replace(message=Message("assistant", text, None, message.token_ids)),
        ]

    def room_for_notes(self) -> int:
        """The most that they can take. It depends on the scene alone, or the window would not stay put."""
        cards = (actor.card.depth_prompt.text + actor.card.post_history_instructions for actor in self.stage.cast)
        notes = [self._count(self.stage.scene.note.text), max(map(self._count, cards), default=0)]
        passing = 0
        for rule in (rule for book in self.stage.books for rule in book.parsed.rules):
            if (
                passing < self._lore_budget
                and rule.entry.enabled
                and not (rule.is_steady and self._is_in_opening(rule))
            ):
                passing += self._count(rule.entry.content) + 2
        sizes = [*notes, min(passing, self._lore_budget)]
        return min(sum(size + NOTE_OVERHEAD for size in sizes if size), self.model.info.context // 2)

    def place_of(self, fired: Fired) -> str:
        rule = fired.source.rule
        if self._is_in_opening(rule) or self.stage.scene.lore_placement == "file":
            position = rule.entry.position.replace("_", " the ")
            return f"at depth {rule.entry.depth}" if position == "depth" else position
        return "near the end"

    def _with_notes(self, bare: Prompt) -> list[Message]:
        dropping = bare.start > 0
        turns = bare.messages[len(self.opening(bare.summary, dropping=dropping)) :]
        messages, end = [], 0
        for note in sorted(self._notes(), key=lambda note: -note.depth):
            depth = self.said[-min(note.depth, len(self.said))].depth if note.depth and self.said else self._depth
            later = len(self.turns) - bisect_left(self.turns, depth, self._has_prologue, key=lambda turn: turn.depth)
            start, end = end, max(len(turns) - max(later, bool(self.speaker)), end)
            text = f"[{note.text}]" if self.format.name == "transcript" and note.text[0] != "[" else note.text
            messages += [*turns[start:end], Message(note.role, text)]
        opening = self.opening(bare.summary, dropping=dropping, instructions=self._instructions(self.fired))
        return [*opening, *messages, *turns[end:]]

    def _notes(self) -> list[Note]:
        scene, speaker = self.stage.scene, self.speaker
        passing = [each for each in self.fired if each.used and not self._is_in_opening(each.source.rule)]
        author = self._live(None).expand(scene.note.text)
        if scene.lore_placement == "end":  # before the message that the reply answers, so that this has the last word
            is_answering = bool(self.said) and self.said[-1].message.role != "assistant"
            notes = [Note(wording.joined([each.text for each in passing]), int(is_answering))]
        else:
            entries = ((each.text, each.source.rule.entry) for each in passing)
            notes = [Note(text, entry.depth, entry.role) for text, entry in entries if entry.position == "depth"]
            author = wording.joined([*_texts(passing, "before_note"), author, *_texts(passing, "after_note")])
        notes.append(msgspec.structs.replace(scene.note, text=author))
        alone = self.stage.cast[0] if len(self.stage.cast) == 1 and not speaker else None
        if actor := next((actor for actor in self.stage.cast if speaker and actor.id == speaker.id), alone):
            expand, own = self._live(actor).expand, actor.card.depth_prompt
            own = own if scene.lore_placement == "file" else Note(own.text)
            notes += [Note(expand(own.text), own.depth, own.role), Note(expand(actor.card.post_history_instructions))]
        merged: dict[tuple[int, str], Note] = {}
        for note in (note for note in notes if note.text.strip()):
            text = wording.joined([merged.get((note.depth, note.role), Note()).text, note.text])
            merged[note.depth, note.role] = msgspec.structs.replace(note, text=text)
        return list(merged.values())

    def _instructions(self, fired: list[Fired]) -> str:
        placed = [each for each in fired if each.used and self._is_in_opening(each.source.rule)]
        first, *sections = self._definitions
        before, *after = (_texts(placed, position) for position in _IN_OPENING)
        return wording.joined([first, *before, *sections, *(text for texts in after for text in texts)])

    @cached_property
    def _definitions(self) -> list[str]:
        instruction = wording.instruction(self.stage, self.state.settings.system_prompt, self._frozen)
        return [instruction, *wording.definitions(self.stage, self._frozen)]

    @cached_property
    def _variables(self) -> dict[str, str]:
        return {}

    def _frozen(self, actor: Actor | None) -> Macros:
        last = self.said[-1].message.content if self.said else ""
        return self.stage.macros(actor, self._variables, model=self.model.info.name, lastmessage=last)

    def _live(self, actor: Actor | None) -> Macros:
        return replace(self._frozen(actor), moment=str(self._depth), time=time.time())

    def _is_in_opening(self, rule: Rule) -> bool:
        return rule.entry.position in _IN_OPENING and (rule.is_steady or self.stage.scene.lore_placement == "file")

    def _cue(self, before: Turn | None, depth: int, id: str | None) -> list[Turn]:
        """A template would merge two replies in a row, or its model has never seen them. A cue parts them for good."""
        is_needed = before and before.message.role == "assistant" and self.format.name != "transcript"
        return [Turn(id, depth, Message("user", wording.GOES_ON))] if is_needed and self.stage.cast else []

    def _name(self, message: Message) -> str:
        if message.role == "assistant":
            return message.name or (self.stage.cast[0].name if self.stage.cast else "")
        return message.name or self.stage.host.name

    def _count(self, text: str) -> int:
        return self.model.tokenizer.count(text, 2 * self.model.info.context)

    @property
    def _depth(self) -> int:
        return self.said[-1].depth + 1 if self.said else 0

    @property
    def _has_prologue(self) -> bool:
        return bool(self.stage.cast) and self.is_whole

    @property
    def _last_line(self) -> Turn | None:
        return self.turns[-1] if self.turns else None

    @property
    def _lore_budget(self) -> int:
        budget, context = self.stage.scene.lore_budget, self.model.info.context
        return context // 4 if budget is None else min(budget, context // 2)


def _texts(fired: list[Fired], position: Position | str) -> list[str]:
    return [each.text for each in fired if each.source.rule.entry.position == position]


@lru_cache(maxsize=1)
def _transcript(tokenizer: Tokenizer) -> ChatFormat:
    """The plain format, for turns that already begin with their names."""
    return ChatFormat("transcript", _TRANSCRIPT, tokenizer, ())
