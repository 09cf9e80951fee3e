"""Runs regex scripts over texts. What is stored never changes: they rewrite what is shown, or what the model reads."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

import msgspec
import xxhash
from cachetools import LRUCache

from fireside.chat.records import Script, ScriptSource
from fireside.chat.roleplay import keys, patterns
from fireside.chat.roleplay.macros import Macros
from fireside.chat.roleplay.patterns import MAX_BATCH_SECONDS, PROBLEMS, Answer, Search
from fireside.chat.roleplay.regex_worker import NOT_TRIED
from fireside.chat.roleplay.scripts import REFERENCE, group_of, search_for

MAX_GROWTH = 200_000  # characters that scripts may add to one text
MAX_CACHED = 200_000  # answers, and matches in them

# What a pattern captured is a message's text, and must not be read as a macro. No text holds a lone surrogate.
_MASK = str.maketrans("{}<", "\ud804\ud805\ud806")
_UNMASK = str.maketrans("\ud804\ud805\ud806", "{}<")


class Subject(NamedTuple):
    text: str
    source: ScriptSource
    macros: Callable[[], Macros]  # a fresh copy, since a script changes no variable
    depth: int | None = None  # how many messages follow it
    is_rewritten: bool = False  # by SillyTavern, whose scripts with the target "text" change what it stores


class Rewritten(NamedTuple):
    texts: list[str]
    problems: list[str]


def acting_on(scripts: Iterable[Script], target: Literal["display", "prompt"]) -> list[Script]:
    """Those that SillyTavern runs as a message arrives come first, and know no depth."""
    usable = [script for script in scripts if script.enabled and script.find]
    arriving = [
        msgspec.structs.replace(each, min_depth=None, max_depth=None) for each in usable if each.target == "text"
    ]
    return arriving + [script for script in usable if script.target in (target, "both")]


def depth_limits(scripts: Iterable[Script]) -> list[int]:
    """The depths at which a message is first treated differently."""
    limits = ((each.min_depth, None if each.max_depth is None else each.max_depth + 1) for each in scripts)
    return sorted({limit for pair in limits for limit in pair if limit})


def rewrite(scripts: Sequence[Script], subjects: Sequence[Subject]) -> Rewritten:
    """Each script takes what the one before it left. One that fails on a text leaves it as it was."""
    texts, problems = [subject.text for subject in subjects], dict[str, None]()
    deadline = time.thread_time() + MAX_BATCH_SECONDS
    for script in scripts:
        if _is_long_past(deadline):
            return Rewritten(texts, [*problems, "The regex scripts ran out of time."])
        chosen = [index for index, subject in enumerate(subjects) if texts[index] and _applies(script, subject)]
        searches = [search_for(_pattern(script, subjects[index]), script, texts[index]) for index in chosen]
        answers, spent = _cache().run(searches, deadline - time.thread_time())
        deadline -= spent
        for index, search, answer in zip(chosen, searches, answers, strict=True):
            problem = PROBLEMS.get(answer.outcome)
            try:
                texts[index] = _replaced(script, subjects[index], search, answer, deadline)
            except OverflowError:
                problem = "wrote too much"
            if problem:
                problems[f"The regex script {script.name or script.find[:80]} {problem}."] = None
    return Rewritten(texts, list(problems))


def _is_long_past(deadline: float) -> bool:
    """The deadline is that for searching. Matches that are known by then are still replaced."""
    return time.thread_time() > deadline + MAX_BATCH_SECONDS


def _applies(script: Script, subject: Subject) -> bool:
    if subject.source not in script.sources or (subject.is_rewritten and script.target == "text"):
        return False
    if subject.depth is None:
        return True
    return (script.min_depth or 0) <= subject.depth and (script.max_depth is None or subject.depth <= script.max_depth)


def _pattern(script: Script, subject: Subject) -> str:
    if script.macros_in_find == "none":
        return script.find
    escape = keys.escape if script.macros_in_find == "escaped" else str
    return subject.macros().expand_counting(script.find, escape=escape)[0]


def _replaced(script: Script, subject: Subject, search: Search, answer: Answer, deadline: float) -> str:
    if not answer.matches:
        return search.text
    data, macros = search.text.encode(), subject.macros()
    trimmed = [macros.expand(each) for each in script.trim]
    parts, end, room = [], 0, len(subject.text) + MAX_GROWTH
    for number, spans in enumerate(answer.matches):
        captured = {}
        for group, (start, stop) in zip(search.groups, spans, strict=True):
            captured[group] = _without(data[start:stop].decode(errors="ignore"), trimmed).translate(_MASK)
        if sum(len(captured[group_of(each)]) for each in REFERENCE.finditer(script.replacement)) > room:
            raise OverflowError
        filled = REFERENCE.sub(lambda each: captured[group_of(each)], script.replacement)  # noqa: B023  (used at once)
        written = replace(macros, moment=f"{macros.moment} {number}").expand(filled).translate(_UNMASK)
        parts += [data[end : spans[0][0]].decode(errors="ignore"), written]
        end, room = spans[0][1], room - len(parts[-2]) - len(written)
        if room < 0 or _is_long_past(deadline):
            raise OverflowError
    return "".join(parts) + data[end:].decode(errors="ignore")


def _without(text: str, unwanted: Iterable[str]) -> str:
    for each in unwanted:
        text = text.replace(each, "")
    return text


class _AnswerCache:
    """Where patterns matched, by hashes of the searches.

    So a turn searches only its new messages, and a pattern near the time limit cannot make the prompt flicker.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answers = LRUCache[int, Answer](MAX_CACHED, getsizeof=lambda answer: 1 + len(answer.matches))

    def run(self, searches: Sequence[Search], seconds: float) -> tuple[list[Answer], float]:
        hashes = {search: xxhash.xxh3_128_intdigest(msgspec.msgpack.encode(search)) for search in searches}
        with self._lock:
            known = {search: self._answers[hash] for search, hash in hashes.items() if hash in self._answers}
        fresh, spent = patterns.run_within((search for search in searches if search not in known), seconds)
        with self._lock:
            for search, answer in fresh.items():
                if answer.outcome != NOT_TRIED:
                    self._answers.setdefault(hashes[search], answer)
        return [known.get(search) or fresh[search] for search in searches], spent


_cache = cache(_AnswerCache)
