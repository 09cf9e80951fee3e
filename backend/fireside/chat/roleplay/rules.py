"""When one lore entry applies: its keys and patterns, and the decorators that a card of version 3 may give it."""

import hashlib
import math
import re
import time
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import regex

from fireside.chat.roleplay.fields import Skip, ignore
from fireside.chat.roleplay.items import Entry
from fireside.chat.store.words import whole_word

PATTERN_SECONDS, SCAN_SECONDS = 0.05, 0.5  # for one pattern, and for all of one prompt
MAX_PATTERN_CHARACTERS = 1000
MAX_REPEATS = 10_000  # counted repeats are unrolled while compiling, which has no time limit
FOREVER = 2**24

_SLASHED = re.compile(r"/(.+)/([dgimsuvy]*)", re.DOTALL)
_FLAGS = {"i": regex.IGNORECASE, "m": regex.MULTILINE, "s": regex.DOTALL}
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

    @property
    def is_always_active(self) -> bool:
        """Whether it is in every prompt."""
        entry = self.entry
        comes_and_goes = entry.group or entry.cooldown or entry.delay or entry.only_recursion or entry.probability < 100
        return entry.constant and not comes_and_goes and self == Rule(entry)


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
    if skip is not ignore:
        for key in (*entry.keys, *entry.secondary_keys):
            if (spelled := _as_pattern(key, entry)) and not _compiled(*spelled):
                skip("Lore keys that are not usable patterns")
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


class Matcher:
    """Looks for keys during one scan. Patterns share its time, and raise TimeoutError once theirs is up."""

    def __init__(self) -> None:
        self._seconds_left = SCAN_SECONDS
        self._folded = lru_cache(maxsize=16)(str.casefold)

    def finds(self, key: str, text: str, entry: Entry) -> bool:
        if spelled := _as_pattern(key, entry):
            return self._finds_pattern(*spelled, text)
        key = key.strip()
        if not entry.case_sensitive:
            key, text = key.casefold(), self._folded(text)
        if not key or key not in text:
            return False
        return not entry.whole_words or " " in key or bool(re.search(whole_word(key), text))

    def _finds_pattern(self, source: str, flags: int, text: str) -> bool:
        if self._seconds_left <= 0:
            raise TimeoutError
        started = time.thread_time()
        try:
            pattern = _compiled(source, flags)
            return bool(pattern and pattern.search(text, timeout=PATTERN_SECONDS))
        except MemoryError:
            raise TimeoutError from None
        finally:
            self._seconds_left -= time.thread_time() - started


def _as_pattern(key: str, entry: Entry) -> tuple[str, int] | None:
    """SillyTavern sets `use_regex` on every entry that it exports, so plain words stay plain words."""
    if slashed := _SLASHED.fullmatch(key):
        return slashed[1], sum(flag for letter, flag in _FLAGS.items() if letter in slashed[2])
    if entry.use_regex and re.search(r"[\\^$.|?*+()\[\]{}]", key):
        return key, 0 if entry.case_sensitive else regex.IGNORECASE
    return None


@lru_cache(maxsize=4096)
def _compiled(source: str, flags: int) -> regex.Pattern[str] | None:
    if len(source) > MAX_PATTERN_CHARACTERS or re.search(r"\(\?\w*x", source):  # that flag could hide a count
        return None
    if math.prod(int(count) + 1 for count in re.findall(r"\{([0-9]+)", source)) > MAX_REPEATS:
        return None
    try:
        return regex.compile(source, flags, cache_pattern=False)
    except (regex.error, RecursionError, ValueError, KeyError):
        return None
