"""JavaScript regular expressions from people's files, run in a process with limits on time and memory."""

import pickle
import re
import subprocess
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from fireside import processes
from fireside.chat.roleplay import regex_worker
from fireside.chat.roleplay.regex_worker import INVALID, NOT_TRIED, PATTERN_SECONDS, TIMED_OUT, Group, Span

# A batch gets a fixed time, and for each search several times what an ordinary pattern takes on its text.
BATCH_SECONDS, MAX_BATCH_SECONDS = 0.5, 5
SEARCH_SECONDS, CHARACTER_SECONDS = 1e-4, 5e-8
MAX_RESTARTS = 16
WATCHED_SECONDS = 2 * PATTERN_SECONDS  # Windows counts CPU time in steps of 16 ms

SLASHED = re.compile(r"/(.+)/([dgimsuvy]*)", re.DOTALL)
PROBLEMS = {INVALID: "is not a valid pattern"} | dict.fromkeys((TIMED_OUT, NOT_TRIED), "ran out of time or memory")


class Search(NamedTuple):
    source: str
    flags: str
    text: str
    groups: tuple[Group, ...] = ()  # whose spans are wanted


class Answer(NamedTuple):
    outcome: int  # as `regex_worker` names them
    matches: Sequence[Sequence[Span]] = ()


def run(searches: Iterable[Search]) -> dict[Search, int]:
    """The outcome of each."""
    return {search: answer.outcome for search, answer in run_within(searches, MAX_BATCH_SECONDS)[0].items()}


def run_within(searches: Iterable[Search], most_seconds: float) -> tuple[dict[Search, Answer], float]:
    """Also the CPU time that they took."""
    distinct = list(dict.fromkeys(searches))
    return _worker().run(distinct, most_seconds) if distinct else ({}, 0)


class _Worker:
    """Started on first use. It exits when its input closes, and so with this process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._slow: set[int] = set()  # hashes of patterns that have timed out, which must not starve the others again

    def run(self, searches: list[Search], most_seconds: float) -> tuple[dict[Search, Answer], float]:
        allowed = BATCH_SECONDS + sum(SEARCH_SECONDS + CHARACTER_SECONDS * len(each.text) for each in searches)
        left = allowed = min(allowed, most_seconds)
        answers, restarts = dict.fromkeys(searches, Answer(NOT_TRIED)), 0
        with self._lock:
            pending = sorted(searches, key=lambda search: hash(search.source) in self._slow)
            while pending and restarts < MAX_RESTARTS:
                given, left = self._ask(pending, left)
                answers.update(zip(pending, given, strict=False))
                for fatal in pending[len(given) :][:1]:
                    answers[fatal] = Answer(TIMED_OUT)
                    self._slow.add(hash(fatal.source))
                    restarts += 1
                pending = pending[len(given) + 1 :]
        return answers, allowed - left + 2 * PATTERN_SECONDS * restarts  # a start takes about as long as a timeout

    def _ask(self, searches: list[Search], seconds: float) -> tuple[list[Answer], float]:
        """As many answers as it gave before it ended, and the seconds that are left."""
        if not self._process or self._process.poll() is not None:
            quiet = subprocess.DEVNULL  # running out of memory is one of its ordinary ends
            self._process = processes.start_python(regex_worker.__file__, stderr=quiet)
        assert self._process.stdin
        assert self._process.stdout
        answers: list[Answer] = []
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            pickle.dump(([tuple(search) for search in searches], seconds), self._process.stdin)
            self._process.stdin.flush()
            pickle.load(self._process.stdout)  # it is ready, so no pattern is charged for its start
            with processes.watched(self._process, regex_worker.MAX_MEMORY, WATCHED_SECONDS, lambda: len(answers)):
                for _ in searches:
                    outcome, matches, seconds = pickle.load(self._process.stdout)
                    answers.append(Answer(outcome, matches))
        if len(answers) < len(searches):
            self._process.communicate()
        return answers, seconds


_worker = cache(_Worker)
