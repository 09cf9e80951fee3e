"""The lore of one prompt: which entries a scene has, which of them are set off, and where each goes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from fireside.chat.prompt.builder import Turn
from fireside.chat.records import Script
from fireside.chat.roleplay import layouts, scripting, world_info
from fireside.chat.roleplay.cast import LoadedScene, Speaker
from fireside.chat.roleplay.macros import without_comments
from fireside.chat.roleplay.meanings import Meanings
from fireside.chat.roleplay.rules import Rule
from fireside.chat.roleplay.story_macros import StoryMacros
from fireside.chat.roleplay.world_info import Activation, BookEntry, ScanContext

MAX_QUERIES = 4  # messages whose meaning is compared with the lore's


@dataclass(frozen=True)
class SceneLore:
    scene: LoadedScene
    macros: StoryMacros
    scripts: list[Script]
    meanings: Meanings
    context: int
    count: Callable[[str], int]

    def activations(self, chat: Sequence[Turn], speaker: Speaker | None) -> list[Activation]:
        scene = self.scene
        speaking = [char for char in scene.cast if not speaker or char.id == speaker.id]
        round_turns = self._round_turns(chat)
        earlier = chat[: len(chat) - round_turns]
        depth = earlier[-1].depth + 1 if earlier else 0
        context = ScanContext(
            lines=[f"{scene.name_of(turn.message)}: {without_comments(turn.message.content)}" for turn in chat],
            depth=depth,
            replies=sum(turn.message.role == "assistant" for turn in earlier),
            ages={hash: depth - turn.depth for turn in earlier for hash in turn.lore},
            scan_depth=scene.settings.scan_depth,
            seed=str(scene.settings.began),
            round_turns=round_turns,
            speakers=[char.card for char in speaking],
            described=list(map(self.macros.static, speaking or scene.cast)) or [self.macros.static(None)],
            related=self._related(earlier),
        )
        fired = world_info.scan(self._entries, context, self._budget, self.count)
        rewritten = scripting.for_lore(self.scripts, scene, [each.text for each in fired])
        for each, text in zip(fired, rewritten, strict=True):
            each.text = text
        return fired

    def room(self, note_overhead: int) -> int:
        """The most tokens that the entries which come and go can take."""
        tokens, places = 0, set()
        for rule in (each.rule for each in self._entries):
            if tokens < self._budget and not (rule.is_always_active and self.is_in_system_prompt(rule)):
                tokens += self.count(rule.entry.content) + 2
                places.add((rule.entry.depth, rule.entry.role) if rule.entry.position == "depth" else None)
        return min(tokens, self._budget) + len(places) * note_overhead

    def is_in_system_prompt(self, rule: Rule) -> bool:
        is_placed_as_asked = rule.is_always_active or self.scene.settings.lore_placement == "file"
        return is_placed_as_asked and rule.entry.position in layouts.POSITIONS

    def place_of(self, rule: Rule) -> str:
        if rule.entry.position == "depth":
            return f"at depth {rule.entry.depth}"
        if self.is_in_system_prompt(rule) or self.scene.settings.lore_placement == "file":
            return rule.entry.position.replace("_", " the ")
        return "near the end"

    @cached_property
    def _entries(self) -> list[BookEntry]:
        cards, sources = [char.card for char in self.scene.cast], []
        for (_, book, rules), char in self.scene.books:
            assert book
            macros = {True: self.macros.static(char), False: self.macros.of_turn(char)}
            enabled = (rule.in_cast(cards) for rule in rules if rule.entry.enabled)
            sources += [BookEntry(rule, book, macros[self.is_in_system_prompt(rule)]) for rule in enabled]
        return sources

    @property
    def _budget(self) -> int:
        budget = self.scene.settings.lore_budget
        return self.context // 4 if budget is None else min(budget, self.context // 2)

    def _related(self, chat: Sequence[Turn]) -> list[str] | None:
        """A check of whether one message fits has no stored turn, and must not wait for the embedding model."""
        texts = [each.rule.entry.content for each in self._entries if each.rule.entry.by_meaning]
        if not (texts and any(turn.id for turn in chat)):
            return []
        recent = chat[-min(max(self.scene.settings.scan_depth, 1), MAX_QUERIES) :]
        return self.meanings.related([without_comments(turn.message.content) for turn in recent], texts)

    def _round_turns(self, chat: Sequence[Turn]) -> int:
        """How many characters have answered the last other message, while more of them still may."""
        answers = sum(1 for _ in takewhile(lambda turn: turn.message.role == "assistant", reversed(chat)))
        return answers if answers < min(len(self.scene.cast), len(chat)) else 0


def texts_at(activations: Sequence[Activation], position: str) -> list[str]:
    return [each.text for each in activations if each.source.rule.entry.position == position]
