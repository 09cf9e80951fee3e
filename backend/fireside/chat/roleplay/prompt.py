"""A scene's prompt: one fixed system prompt, the turns under their speakers' names, and notes that come and go.

The window is chosen without the notes, in a context that leaves them room. So lore never moves it.
"""

import time
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from itertools import accumulate, groupby, takewhile

import msgspec

from fireside.chat import records
from fireside.chat.library_items import Position
from fireside.chat.prompt.branch import Witnessed
from fireside.chat.prompt.builder import History, Prompt, Turn, longest_prompt
from fireside.chat.records import Layout, Note, Script
from fireside.chat.roleplay import layouts, prompt_text, scripting, world_info
from fireside.chat.roleplay.cast import THE_NARRATOR, LoadedScene, Speaker
from fireside.chat.roleplay.macros import Macros, without_comments
from fireside.chat.roleplay.meanings import Meanings
from fireside.chat.roleplay.rules import Rule
from fireside.chat.roleplay.story_macros import StoryMacros
from fireside.chat.roleplay.world_info import Activation, BookEntry, ScanContext
from fireside.chat.store.database import Database
from fireside.errors import ContextLengthError
from fireside.model.vision.config import Vision
from fireside.text.chat_format import ChatFormat
from fireside.text.messages import Message
from fireside.text.tokenizer import Tokenizer

MAX_QUERIES = 4  # messages whose meaning is compared with the lore's
NOTE_OVERHEAD = 8  # tokens of a template around a note, about
_TRANSCRIPT = r"{% for m in messages %}{{ m.content + ('\n\n' if m.role == 'system' else '\n') }}{% endfor %}"


def with_scene(database: Database, history: History, person: str, meanings: Meanings) -> History:
    """`history` as a SceneHistory, if its conversation is a scene."""
    if not history.state.scene:
        return history
    with database.read() as db:
        scene = LoadedScene.load(db, msgspec.structs.replace(history.state, leaf=history.leaf), history.view)
        scripts = scripting.in_force(db, history.state, scene)
    chat, problems = scripting.for_prompt(scripts, scene, history.turns)
    state = msgspec.structs.replace(
        history.state, settings=msgspec.structs.replace(history.state.settings, pin_system=True)
    )
    loaded = {each.name: getattr(history, each.name) for each in fields(History)}
    loaded.update(state=state, turns=[])
    history = SceneHistory(
        **loaded, scene=scene, person=person, chat=chat, scripts=scripts, problems=problems, meanings=meanings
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
        separators = self._layout.stop if self._layout else ()
        return [*separators, *prompt_text.name_stop_strings([each.name for each in speakers])]

    @cached_property
    def activations(self) -> list[Activation]:
        _ = self._opening  # first, since lore may read the variables that a card sets
        speaking = [char for char in self.scene.cast if not self.speaker or char.id == self.speaker.id]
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
            speakers=[char.card for char in speaking],
            described=list(map(self._macros.static, speaking or self.scene.cast)) or [self._macros.static(None)],
            related=self._related_lore(earlier),
        )
        fired = world_info.scan(self._lore, context, self._lore_budget, self.count)
        rewritten = scripting.for_lore(self.scripts, self.scene, [each.text for each in fired])
        for each, text in zip(fired, rewritten, strict=True):
            each.text = text
        return fired

    def as_given(self, old: Sequence[Witnessed]) -> list[str]:
        return [
            without_comments(text)
            for text in scripting.for_recall(self.scripts, self.scene, old, super().as_given(old))
        ]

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
        return replace(self, turns=self.turns + self.lines(turn, self._last_line), chat=[*self.chat, turn])

    def begin_reply(
        self, speaker: Speaker, text: str = "", ids: Sequence[int] = (), id: str | None = None
    ) -> "SceneHistory":
        """With the reply begun, so that its prompt is one with `continue_last`. Lore does not look at the reply."""
        turn = Turn(id, self._depth, Message("assistant", text, speaker.name or None, ids))
        turns = self.turns
        if speaker.role != "assistant" and self.format.name != "transcript":
            turns = [*turns, Turn(id, self._depth, Message("user", self._impersonation_nudge(speaker)))]
        return replace(
            self, turns=turns + self.lines(turn, turns[-1] if turns else None, is_open=True), speaker=speaker
        )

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
        nudge = [] if continue_last else self._nudge(self._last_line, self._depth, None)
        if nudge:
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
        if len(tokens) <= longest_prompt(self):
            return bare._replace(tokens=tokens, messages=messages)
        return bare

    def example_turns(self) -> list[Turn]:
        """Example dialogues are a turn and not part of the system prompt, so they are the first to be dropped."""
        if not self._has_examples:
            return []
        layout = self._layout
        separator = layout.example_separator if layout else prompt_text.EXAMPLE_SEPARATOR
        samples = prompt_text.examples(self.scene, self._macros.static, separator) if self._gives_examples else []
        sizes = accumulate(map(self.count, samples))
        kept = [sample for sample, size in zip(samples, sizes, strict=True) if size <= self.model.info.context // 5]
        text = prompt_text.joined([*kept, self._macros.static(None).expand(self._chat_start)])
        return [Turn(None, 0, Message("user", text or prompt_text.CHAT_START))]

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
        if self._names_turns or message.role == "system":
            text = f"{self._name(message)}:{'' if abuts else ' '}{text}"
        name = self._name(message) if self.state.settings.instruct else None  # for its sequences
        if message.role != "assistant":
            return [turn._replace(message=Message("user", text, name, pictures=message.pictures))]
        return [
            *self._nudge(before, turn.depth, turn.id),
            turn._replace(message=Message("assistant", text, name, message.token_ids)),
        ]

    def room_for_notes(self) -> int:
        """The most that they can take. It depends on the scene alone, or the window would not stay put."""
        cards = [(char.card.depth_prompt.text, char.card.post_history_instructions) for char in self.scene.cast]
        notes = self._note_size(self.scene.settings.note.text) + max(
            (sum(map(self._note_size, texts)) for texts in cards), default=0
        )
        _ = self._layout and self._opening  # a preset's notes may be made of variables that its opening sets
        placed, closing = self._preset_notes(self._macros.on_trial(), "")
        notes += sum(self._note_size(note.text) for note in (*placed, *closing))
        lore, places = 0, set()
        for rule in (each.rule for each in self._lore):
            if lore < self._lore_budget and not (rule.is_always_active and self._is_in_system_prompt(rule)):
                lore += self.count(rule.entry.content) + 2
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
        prompt = begun.prompt(continue_last=True)
        return prompt._replace(
            lore=world_info.timed_effects(begun.activations), variables=begun._macros.changed_variables()
        )

    def _with_notes(self, bare: Prompt) -> list[Message]:
        dropping = bare.start > 0
        turns = bare.messages[len(self.system_messages(bare.summary, dropping=dropping)) :]
        messages, end = [], 0
        for note in sorted(self._notes, key=lambda note: -note.depth):
            depth = self.chat[-min(note.depth, len(self.chat))].depth if note.depth and self.chat else self._depth
            later = len(self.turns) - bisect_left(self.turns, depth, self._has_examples, key=lambda turn: turn.depth)
            start, end = end, max(len(turns) - max(later, bool(self.speaker)), end)
            text = f"[{note.text}]" if self.format.name == "transcript" and note.text[0] != "[" else note.text
            messages += [*turns[start:end], Message(note.role, text)]
        opening = self.system_messages(
            bare.summary, dropping=dropping, instructions=self._instructions(self.activations)
        )
        return [*opening, *messages, *turns[end:]]

    @cached_property
    def _notes(self) -> list[Note]:
        settings, speaker = self.scene.settings, self.speaker
        dynamic = [each for each in self.activations if each.used and not self._is_in_system_prompt(each.source.rule)]
        author = self._macros.of_turn(None).expand(settings.note.text)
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
        closing: list[Note] = []
        if char := next((char for char in self.scene.cast if speaker and char.id == speaker.id), alone):
            macros, own = self._macros.of_turn(char), char.card.depth_prompt
            notes.append(Note(macros.expand(own.text), own.depth, own.role))
            placed, closing = self._preset_notes(macros, char.card.post_history_instructions)
            notes += placed
        merged: dict[tuple[int, str], Note] = {}
        for note in (note for note in notes if note.text.strip()):
            text = prompt_text.joined([merged.get((note.depth, note.role), Note()).text, note.text])
            merged[note.depth, note.role] = msgspec.structs.replace(note, text=text)
        placed = [note for note in merged.values() if note.depth]
        last = [note for note in (*merged.values(), *closing) if note.text.strip() and not note.depth]
        runs = groupby(last, key=lambda note: note.role)  # a preset's closing turns keep their order
        return [*placed, *(Note(prompt_text.joined([note.text for note in run]), 0, role) for role, run in runs)]

    def _preset_notes(self, macros: Macros, own_post_history: str) -> tuple[list[Note], list[Note]]:
        post_history = layouts.overridden(self.state.settings.post_history, own_post_history)
        return layouts.notes(self._layout or Layout(), macros, post_history, in_group=len(self.scene.cast) > 1)

    def _instructions(self, activations: list[Activation]) -> str:
        placed = [each for each in activations if each.used and self._is_in_system_prompt(each.source.rule)]
        return self._opening.text({position: _texts(placed, position) for position in layouts.POSITIONS})

    @cached_property
    def _opening(self) -> layouts.UsualOpening | layouts.LaidOutOpening:
        given = self.scene, self.state.settings, self._macros.static
        return layouts.LaidOutOpening(self._layout, *given) if self._layout else layouts.UsualOpening(*given)

    @cached_property
    def _lore(self) -> list[BookEntry]:
        cards, sources = [char.card for char in self.scene.cast], []
        for (_, book, rules), char in self.scene.books:
            assert book
            macros = {True: self._macros.static(char), False: self._macros.of_turn(char)}
            enabled = (rule.in_cast(cards) for rule in rules if rule.entry.enabled)
            sources += [BookEntry(rule, book, macros[self._is_in_system_prompt(rule)]) for rule in enabled]
        return sources

    def _related_lore(self, chat: Sequence[Turn]) -> list[str] | None:
        """A check of whether one message fits has no stored turn, and must not wait for the embedding model."""
        texts = [each.rule.entry.content for each in self._lore if each.rule.entry.by_meaning]
        if not (texts and any(turn.id for turn in chat)):
            return []
        recent = chat[-min(max(self.scene.settings.scan_depth, 1), MAX_QUERIES) :]
        return self.meanings.related([without_comments(turn.message.content) for turn in recent], texts)

    @cached_property
    def _macros(self) -> StoryMacros:
        return StoryMacros(self.scene, self.chat, self.model.info.name, self.now)

    @property
    def _layout(self) -> Layout | None:
        return self.state.settings.layout if self.scene.cast else None

    @property
    def _names_turns(self) -> bool:
        instruct, is_pair = self.state.settings.instruct, len(self.scene.cast) == len(self.scene.players) == 1
        return self.has_cast and not (instruct and is_pair and not instruct.always_names)

    @property
    def _chat_start(self) -> str:
        if not (layout := self._layout):
            return prompt_text.CHAT_START
        return layout.group_chat_start if len(self.scene.cast) > 1 else layout.chat_start

    @property
    def _gives_examples(self) -> bool:
        is_wanted = not self._layout or (self._layout.examples and not layouts.has_own_examples(self._layout))
        return is_wanted and any(char.card.mes_example.strip() for char in self.scene.cast)

    def _is_in_system_prompt(self, rule: Rule) -> bool:
        is_placed_as_asked = rule.is_always_active or self.scene.settings.lore_placement == "file"
        return is_placed_as_asked and rule.entry.position in layouts.POSITIONS

    def _nudge(self, before: Turn | None, depth: int, id: str | None) -> list[Turn]:
        """A template would merge two replies in a row, or its model has never seen them, so a nudge parts them."""
        is_needed = before and before.message.role == "assistant" and self.format.name != "transcript"
        return [Turn(id, depth, Message("user", prompt_text.CONTINUE_NUDGE))] if is_needed and self.scene.cast else []

    def _impersonation_nudge(self, speaker: Speaker) -> str:
        own = self._layout.impersonation if self._layout and speaker.role == "user" else ""
        return self._macros.on_trial().with_names(user=speaker.name).expand(own) or prompt_text.impersonation_nudge(
            speaker
        )

    def _name(self, message: Message) -> str:
        if message.role == "assistant":
            return message.name or (self.scene.cast[0].name if self.scene.cast else "")
        return message.name or self.scene.host.name

    def _note_size(self, text: str) -> int:
        return self.count(text) + NOTE_OVERHEAD if text else 0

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
        return self.has_cast and self.is_whole and (bool(self._chat_start.strip()) or self._gives_examples)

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
