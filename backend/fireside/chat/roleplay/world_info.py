"""Decides which lore a reply is given. Chance is seeded, so the prompt view, a reply and its swipes all agree."""

import random
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from fireside.chat.library_items import Character, Entry, Lorebook
from fireside.chat.roleplay.keys import Matcher
from fireside.chat.roleplay.macros import Macros
from fireside.chat.roleplay.rules import FOREVER, Rule

MAX_RECURSION_STEPS = 8
SCAN_SECONDS = 5  # of CPU time, for keys that are not patterns
MAX_SCAN_EXPANSION = 4_000_000  # characters that macros may write in one scan; each entry could ask for a million
_TOO_MUCH = "The lore's macros have written too much"
# An entry's switches, with the macro for each one's text and what it is called.
_DESCRIPTIONS = {
    "in_persona": ("persona", "the persona"),
    "in_description": ("description", "a description"),
    "in_personality": ("personality", "a personality"),
    "in_scenario": ("scenario", "the scenario"),
    "in_depth_prompt": ("chardepthprompt", "a depth prompt"),
    "in_creator_notes": ("charcreatornotes", "a creator's notes"),
}


class BookEntry(NamedTuple):
    """An entry where it is used."""

    rule: Rule
    book: Lorebook
    macros: Macros  # those of the character that brought the book

    @property
    def title(self) -> str:
        entry = self.rule.entry
        return (entry.title or ", ".join(entry.keys) or entry.content)[:80]


class ScanContext(NamedTuple):
    """Where the story stood when the round began, so that lore holds for every character who answers in it."""

    lines: Sequence[str]  # its messages, each after its speaker's name
    depth: int  # of the round's first reply
    replies: int  # by characters, before that
    ages: Mapping[str, int]  # for a rule's hash, how many messages ago it was last set off
    scan_depth: int
    seed: str
    round_turns: int = 0  # the last lines, which are searched beyond the scan depth
    speakers: Sequence[Character] = ()  # whose turn it is, or may be
    described: Sequence[Macros] = ()  # of those whose descriptions an entry may ask to have searched
    related: Collection[str] | None = ()  # the contents that are near in meaning; None if that cannot be known


@dataclass
class Activation:
    source: BookEntry
    why: str
    text: str = ""
    tokens: int = 0
    used: bool = True
    is_fresh: bool = True  # or else it is only sticking
    score: int = 0  # how many of its keys matched

    def suppress(self, because: str) -> None:
        self.used, self.why = False, f"{self.why}, but {because}"


def scan(
    sources: Iterable[BookEntry], context: ScanContext, budget: int, count: Callable[[str], int]
) -> list[Activation]:
    """Every entry that matched, used or not, in the order of the prompt."""
    return _Scan(context, budget, count).run(sources)


def timed_effects(activations: Iterable[Activation]) -> tuple[str, ...]:
    """What a reply must remember, so that later scans can time these entries."""
    return tuple(
        each.source.rule.hash
        for each in activations
        if each.used
        and ((entry := each.source.rule.entry).sticky or entry.cooldown)
        and (each.is_fresh or entry.sticky == FOREVER)  # renewed, since old messages are not looked at
    )


class _Scan:
    def __init__(self, context: ScanContext, budget: int, count: Callable[[str], int]) -> None:
        self._context, self._left, self._count = context, budget, count
        self._matcher = Matcher()
        self._activations: list[Activation] = []
        self._spent = Counter[int]()  # by book
        self._groups: set[str] = set()
        self._texts: set[str] = set()
        self._scanned: dict[tuple[object, ...], str] = {}
        self._descriptions: dict[str, str] = {}
        self._lore = ""  # what recursion looks through
        self._growth = 0
        self._deadline = time.thread_time() + SCAN_SECONDS
        self._spelled: dict[tuple[int, str], str] = {}

    def run(self, sources: Iterable[BookEntry]) -> list[Activation]:
        pending = [source for source in sources if source.rule.entry.enabled and source.rule.entry.content]
        for number in range(MAX_RECURSION_STEPS):
            self._matcher.run_patterns(lookup for source in pending for lookup in self._lookups(source))
            tried = [(source, self._try(source, is_recursion=number > 0)) for source in pending]
            pending = [source for source, fired in tried if not fired and source.book.recursive]
            matched = [fired for _, fired in tried if fired]
            self._keep_one_of_each_group([fired for fired in matched if fired.used])
            lore = self._lore
            for fired in sorted(matched, key=_importance, reverse=True):
                self._admit(fired)
            if lore == self._lore:
                break
        return sorted(self._activations, key=lambda fired: fired.source.rule.entry.order)

    def _try(self, source: BookEntry, is_recursion: bool) -> Activation | None:
        rule, entry, context = source.rule, source.rule.entry, self._context
        age = context.ages.get(rule.hash) if entry.sticky or entry.cooldown else None
        sticks = age is not None and age <= entry.sticky
        if entry.exclude_recursion if is_recursion else entry.only_recursion and not sticks:
            return None
        try:
            sticking = Activation(source, "It is sticky, and was set off earlier", is_fresh=False) if sticks else None
            if not (fired := sticking or self._match(source, is_recursion)):
                return self._problem(source)
        except TimeoutError:
            return Activation(source, "The search for keys ran out of time", used=False)
        except OverflowError:
            return Activation(source, _TOO_MUCH, used=False)
        if not rule.is_for(context.speakers):
            fired.suppress("its filter keeps it for other characters")
        elif sticks:
            return fired
        elif age is not None and age <= entry.sticky + entry.cooldown:
            fired.suppress("it is cooling down")
        elif (
            context.depth < entry.delay or context.replies < rule.after_replies or context.replies % rule.every_replies
        ):
            fired.suppress("its time has not come")
        elif entry.probability < 100 and self._dice(rule.hash).random() * 100 >= entry.probability:
            fired.suppress(f"its chance of {entry.probability:g}% did not come up")
        return fired

    def _match(self, source: BookEntry, is_recursion: bool) -> Activation | None:
        rule, entry = source.rule, source.rule.entry
        text = self._text_for(source)

        def found(keys: Sequence[str]) -> list[str]:
            spelled = (self._key(source, key) for key in keys)
            return [key for key in spelled if self._finds(key, text, entry)]

        if found(rule.exclude_keys) or not all(map(found, rule.also_keys)):
            return None
        if entry.constant:
            return Activation(source, "It is constant", score=len(found(entry.keys)) if entry.group else 0)
        if keys := found(entry.keys):
            why = f'The key "{keys[0]}" is in {"other lore" if is_recursion else self._where(keys[0], entry)}'
            others = found(entry.secondary_keys)
            has_all = len(others) == len(entry.secondary_keys)
            holds = {"any": bool(others), "all": has_all, "none": not others, "not_all": not has_all}[entry.logic]
            if others and holds and entry.logic in ("any", "all"):
                return Activation(source, f'{why}, with "{others[0]}"', score=len(keys) + len(others))
            if holds or not entry.secondary_keys:
                return Activation(source, why, score=len(keys))
        if entry.by_meaning and entry.content in (self._context.related or ()):
            return Activation(source, "It is near in meaning to a recent message")
        return None

    def _problem(self, source: BookEntry) -> Activation | None:
        """Why an entry that did not match may have been missed."""
        if problem := next(filter(None, (self._matcher.problem(*each) for each in self._lookups(source))), None):
            return Activation(source, f"Its key {problem}", used=False)
        if source.rule.entry.by_meaning and self._context.related is None and not source.rule.entry.keys:
            return Activation(source, "It matches by meaning, and there is no embedding model", used=False)
        return None

    def _where(self, key: str, entry: Entry) -> str:
        searched = [_DESCRIPTIONS[switch] for switch in _DESCRIPTIONS if getattr(entry, switch)]
        self._matcher.run_patterns((key, self._description(name), entry) for name, _ in searched)
        found = (words for name, words in searched if self._finds(key, self._description(name), entry))
        return next(found, "a recent message")

    def _description(self, name: str) -> str:
        if name not in self._descriptions:
            texts = (each.dry_run().constant(name) or "" for each in self._context.described)
            self._descriptions[name] = "\n".join(texts)
        return self._descriptions[name]

    def _finds(self, key: str, text: str, entry: Entry) -> bool:
        if time.thread_time() > self._deadline:
            raise TimeoutError
        return self._matcher.finds(key, text, entry)

    def _lookups(self, source: BookEntry) -> Iterator[tuple[str, str, Entry]]:
        text = self._text_for(source)
        with suppress(OverflowError):  # which `_match` meets too, and reports
            yield from ((self._key(source, key), text, source.rule.entry) for key in source.rule.keys)

    def _key(self, source: BookEntry, key: str) -> str:
        if "{{" in key and (id(source.macros), key) not in self._spelled:
            self._spelled[id(source.macros), key] = self._expanded(source.macros.dry_run(), key)
        return self._spelled.get((id(source.macros), key), key)

    def _expanded(self, macros: Macros, text: str, keep: str = "") -> str:
        if self._growth > MAX_SCAN_EXPANSION and "{{" in text:
            raise OverflowError
        expanded, written = macros.expand_counting(text, keep)
        self._growth += written
        return expanded

    def _text_for(self, source: BookEntry) -> str:
        depths = (source.rule.entry.scan_depth, source.book.scan_depth, self._context.scan_depth)
        depth = next(depth for depth in depths if depth is not None)
        depth += self._context.round_turns if depth else 0
        names = [name for switch, (name, _) in _DESCRIPTIONS.items() if getattr(source.rule.entry, switch)]
        key = min(depth, len(self._context.lines)), len(self._lore), *names
        if key not in self._scanned:
            lines = self._context.lines[-depth:] if depth else ()
            self._scanned[key] = "\n".join([*lines, *map(self._description, names)]) + self._lore
        return self._scanned[key]

    def _keep_one_of_each_group(self, matched: list[Activation]) -> None:
        groups: dict[str, list[Activation]] = {}
        for fired in matched:
            for label in filter(None, map(str.strip, fired.source.rule.entry.group.split(","))):
                groups.setdefault(label, []).append(fired)
        for label, members in groups.items():
            if rivals := [fired for fired in members if fired.used]:
                winner = None if label in self._groups else self._winner(label, rivals)
                self._groups.add(label)
                for fired in rivals:
                    if fired is not winner:
                        fired.suppress(f'another entry of the group "{label}" was chosen')

    def _winner(self, label: str, rivals: list[Activation]) -> Activation:
        sticking = [fired for fired in rivals if not fired.is_fresh]
        best = max(fired.score for fired in rivals)
        rivals = [fired for fired in rivals if fired.score == best or not fired.source.rule.entry.group_scoring]
        if favoured := sticking or [fired for fired in rivals if fired.source.rule.entry.group_override]:
            return max(favoured, key=lambda fired: fired.source.rule.entry.order)
        return self._dice(label).choices(rivals, [fired.source.rule.entry.group_weight + 1e-9 for fired in rivals])[0]

    def _admit(self, fired: Activation) -> None:
        """Its macros change variables only if it is used."""
        entry, book = fired.source.rule.entry, fired.source.book
        trial, scanned = fired.source.macros.dry_run(), None
        try:
            if fired.used and "hidden_key" in entry.content.lower():
                scanned = self._expanded(trial.dry_run(), entry.content, keep="hidden_key")
            fired.text = self._expanded(trial, entry.content).strip()
            fired.tokens = self._count(fired.text)
        except OverflowError:
            fired.used, fired.why = False, _TOO_MUCH
        if fired.used and fired.text and fired.text in self._texts:  # a card's book is often in the library too
            return
        self._activations.append(fired)
        if fired.used and not entry.ignore_budget:
            if fired.tokens > self._left:
                fired.suppress("the scene's lore budget is spent")
            elif book.token_budget and self._spent[id(book)] + fired.tokens > book.token_budget:
                fired.suppress("its book's budget is spent")
            else:
                self._left -= fired.tokens
                self._spent[id(book)] += fired.tokens
        if fired.used:
            self._texts.add(fired.text)
            fired.source.macros.variables.changed.update(trial.variables.changed)
            if book.recursive and not entry.prevent_recursion:
                self._lore += "\n" + (scanned or fired.text)

    def _dice(self, what: str) -> random.Random:
        return random.Random(f"{self._context.seed} {self._context.depth} {what}")


def _importance(fired: Activation) -> tuple[bool, bool, float]:
    """Entries that are always active come first, so that nothing can push one out of the cached system prompt."""
    rule, entry = fired.source.rule, fired.source.rule.entry
    return rule.is_always_active, not fired.is_fresh, entry.order if entry.priority is None else entry.priority
