"""JavaScript regular expressions from people's files, run in a process with limits on time and memory."""

import pickle
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from fireside.chat.roleplay import regex_worker
from fireside.chat.roleplay.regex_worker import ANSWER, TIMED_OUT

# A batch gets a fixed time, and for each search several times what an ordinary pattern takes on its text.
BATCH_SECONDS, MAX_BATCH_SECONDS = 0.5, 5
SEARCH_SECONDS, CHARACTER_SECONDS = 1e-4, 5e-8
MAX_RESTARTS = 16


class Search(NamedTuple):
    source: str
    flags: str
    text: str


def run(searches: Iterable[Search]) -> dict[Search, int]:
    """The outcome of each, as `regex_worker` names them."""
    distinct = list(dict.fromkeys(searches))
    return _worker().run(distinct) if distinct else {}


class _Worker:
    """Started on first use. It exits when its input closes, and so with this process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._slow: set[int] = set()  # hashes of patterns that have timed out, which must not starve the others again

    def run(self, searches: list[Search]) -> dict[Search, int]:
        seconds = BATCH_SECONDS + sum(SEARCH_SECONDS + CHARACTER_SECONDS * len(each.text) for each in searches)
        seconds = min(seconds, MAX_BATCH_SECONDS)
        outcomes = dict.fromkeys(searches, TIMED_OUT)
        with self._lock:
            pending = sorted(searches, key=lambda search: hash(search.source) in self._slow)
            for _ in range(MAX_RESTARTS):
                answers = self._ask(pending, seconds)
                outcomes.update((search, outcome) for search, (outcome, _) in zip(pending, answers, strict=False))
                self._slow.update(hash(search.source) for search in pending[len(answers) :][:1])
                pending, seconds = pending[len(answers) + 1 :], answers[-1][1] if answers else seconds
                if not pending:
                    break
        return outcomes

    def _ask(self, searches: list[Search], seconds: float) -> list[tuple[int, float]]:
        """As many answers as it gave before it ended."""
        if not self._process or self._process.poll() is not None:
            command, pipe = [sys.executable, "-P", regex_worker.__file__], subprocess.PIPE
            quiet = subprocess.DEVNULL  # running out of memory is one of its ordinary ends
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=quiet, start_new_session=True)
        assert self._process.stdin
        assert self._process.stdout
        with suppress(BrokenPipeError):
            pickle.dump(([tuple(search) for search in searches], seconds), self._process.stdin)
            self._process.stdin.flush()
        answers = list(ANSWER.iter_unpack(self._process.stdout.read(ANSWER.size * len(searches))))
        if len(answers) < len(searches):
            self._process.communicate()
        return answers


_worker = cache(_Worker)
