"""A lore entry with the decorators that a card of version 3 may give it."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec

from fireside.chat.library_items import Character, Entry
from fireside.chat.roleplay.fields import Skip, ignore

FOREVER = 2**24

_DECORATED_POSITIONS = {"before_desc": "before_character"} | dict.fromkeys(
    ("after_desc", "personality", "scenario"), "after_character"
)


@dataclass(frozen=True)
class Rule:
    entry: Entry  # with its decorators applied and removed
    also_keys: tuple[tuple[str, ...], ...] = ()  # one of each set must match as well
    exclude_keys: tuple[str, ...] = ()
    after_replies: int = 0
    every_replies: int = 1

    @cached_property
    def hash(self) -> str:
        """Names the entry in the replies that it was given to, wherever in its book it later moves."""
        return hashlib.sha256(msgspec.json.encode([self.entry.keys, self.entry.content])).hexdigest()[:12]

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """Of every kind."""
        also = (key for keys in self.also_keys for key in keys)
        return (*self.entry.keys, *self.entry.secondary_keys, *also, *self.exclude_keys)

    @property
    def is_always_active(self) -> bool:
        """Whether it is in every prompt."""
        entry = self.entry
        comes_and_goes = entry.group or entry.cooldown or entry.delay or entry.only_recursion or entry.probability < 100
        return entry.constant and not (comes_and_goes or self.has_filter) and self == Rule(entry)

    @property
    def has_filter(self) -> bool:
        return bool(self.entry.characters or self.entry.character_tags)

    def is_for(self, cards: Sequence[Character]) -> bool:
        """Whether its filter lets it through for each of them, or with none for somebody who has no card."""
        if not self.has_filter:
            return True
        return all(map(self._lets_through, cards)) if cards else self.entry.exclude_characters

    def in_cast(self, cards: Sequence[Character]) -> "Rule":
        """Without a filter that the whole cast passes, so that constant lore can stay in the cached prefix."""
        if not (self.has_filter and self.is_for(cards)):
            return self
        return replace(self, entry=msgspec.structs.replace(self.entry, characters=(), character_tags=()))

    def _lets_through(self, card: Character) -> bool:
        """SillyTavern lists a card by its file's name, such as `default_Ann` or `Ann1`."""
        names = [name.casefold() for name in self.entry.characters]
        names += [name.removeprefix("default_").rstrip("0123456789") for name in names]
        listed = [(names, (card.name, card.nickname or card.name)), (self.entry.character_tags, card.tags)]
        found = [
            not set(map(str.casefold, wanted)).isdisjoint(map(str.casefold, own)) for wanted, own in listed if wanted
        ]
        return not any(found) if self.entry.exclude_characters else all(found)


def parse_rule(entry: Entry, skip: Skip = ignore) -> Rule:
    lines = entry.content.replace("\r\n", "\n").split("\n")
    content = "\n".join(line for line in lines if not line.startswith("@@")).strip()
    rule, is_settled = Rule(msgspec.structs.replace(entry, content=content)), False
    for line in (line for line in lines if line.startswith("@@")):
        if is_settled and line.startswith("@@@"):  # a fallback for one that was understood
            continue
        name, _, value = line.lstrip("@").strip().partition(" ")
        decorated = _decorated(rule, name, value.strip())
        rule, is_settled = decorated or rule, decorated is not None
        if not is_settled:
            skip(f"The lore decorator @@{name[:40]}")
    return rule


def _decorated(rule: Rule, name: str, value: str) -> Rule | None:
    def entry_with(**changes: Any) -> Rule:
        return replace(rule, entry=msgspec.structs.replace(rule.entry, **changes))

    number = int(value) if re.fullmatch("[0-9]{1,7}", value) else None
    keys = tuple(filter(None, (key.strip() for key in value.split(","))))
    match name:
        case "activate":
            return entry_with(constant=True)
        case "dont_activate":
            return entry_with(keys=(), constant=False)
        case "depth" if number is not None:
            return entry_with(position="depth", depth=number)
        case "role" if value in ("system", "user", "assistant"):
            return entry_with(role=value)
        case "scan_depth" if number is not None:
            return entry_with(scan_depth=number)
        case "position" if value in _DECORATED_POSITIONS:
            return entry_with(position=_DECORATED_POSITIONS[value])
        case "additional_keys" if keys:
            return replace(rule, also_keys=(*rule.also_keys, keys))
        case "exclude_keys":
            return replace(rule, exclude_keys=rule.exclude_keys + keys)
        case "activate_only_after" if number is not None:
            return replace(rule, after_replies=number)
        case "activate_only_every" if number:
            return replace(rule, every_replies=number)
        case "keep_activate_after_match":
            return entry_with(sticky=FOREVER)
        case "dont_activate_after_match":
            return entry_with(cooldown=FOREVER)
        case "ignore_on_max_context":
            return entry_with(priority=-math.inf)
    return None
