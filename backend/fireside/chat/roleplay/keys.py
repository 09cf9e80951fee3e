"""The keys of lore entries: words, and patterns written as `/source/flags`."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from fireside.chat.library_items import Entry
from fireside.chat.roleplay import patterns
from fireside.chat.roleplay.patterns import PROBLEMS, SLASHED, Search
from fireside.chat.roleplay.regex_worker import MATCH
from fireside.chat.store.words import LETTER

_SYNTAX = re.compile(r"[\\^$.|?*+()\[\]{}/]")
_LISTED_KEY = re.compile(r"[ \t]*(/(?:\\.|[^\\/\n]){1,1000}/[dgimsuvy]*(?=\s*(?:,|$))|[^,\n]+)")


class Matcher:
    """Looks for keys during one scan."""

    def __init__(self) -> None:
        self._outcomes: dict[Search, int] = {}
        self._normalized = lru_cache(maxsize=16)(_normalized)

    def run_patterns(self, lookups: Iterable[tuple[str, str, Entry]]) -> None:
        """Runs together all that `finds` is about to be asked."""
        searches = (_search(key, text, entry) for key, text, entry in lookups)
        self._outcomes |= patterns.run(search for search in searches if search and search not in self._outcomes)

    def finds(self, key: str, text: str, entry: Entry) -> bool:
        """Any key matches itself, so `C++` does even where keys are patterns."""
        if self._outcome(key, text, entry) == MATCH:
            return True
        key, text = _normalized(key.strip(), entry.case_sensitive), self._normalized(text, entry.case_sensitive)
        return bool(key) and (_has_word(text, key) if entry.whole_words else key in text)

    def problem(self, key: str, text: str, entry: Entry) -> str | None:
        """Why the key could not be looked for."""
        outcome = self._outcome(key, text, entry)
        return f"{key[:80]} {PROBLEMS[outcome]}" if outcome in PROBLEMS else None

    def _outcome(self, key: str, text: str, entry: Entry) -> int | None:
        return self._outcomes.get(search) if (search := _search(key, text, entry)) else None


def problems(entries: Iterable[Entry]) -> list[str]:
    lookups = [(key, "", entry) for entry in entries for key in (*entry.keys, *entry.secondary_keys) if "{{" not in key]
    matcher = Matcher()
    matcher.run_patterns(lookups)
    return [problem for lookup in lookups if (problem := matcher.problem(*lookup))]


def split(text: str) -> list[str]:
    """Keys with commas between them. A pattern may hold commas of its own."""
    return [key.strip() for key in _LISTED_KEY.findall(text.strip()) if key.strip()]


def escape(text: str) -> str:
    """`re.escape` also escapes what JavaScript's `u` flag forbids to be escaped."""
    return _SYNTAX.sub(r"\\\g<0>", text)


def _search(key: str, text: str, entry: Entry) -> Search | None:
    if slashed := SLASHED.fullmatch(key.strip()):
        return Search(slashed[1], slashed[2], text)
    return Search(key, "" if entry.case_sensitive else "i", text) if entry.use_regex and _SYNTAX.search(key) else None


def _normalized(text: str, keeps_case: bool) -> str:
    return unicodedata.normalize("NFC", text if keeps_case else text.casefold())


def _has_word(text: str, word: str) -> bool:
    def splits_a_word(position: int) -> bool:
        return position > 0 and bool(LETTER.match(text, position - 1) and LETTER.match(text, position))

    start = text.find(word)
    while start >= 0 and (splits_a_word(start) or splits_a_word(start + len(word))):
        start = text.find(word, start + 1)
    return start >= 0
