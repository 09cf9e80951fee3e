"""The process in which patterns are compiled and run. It imports nothing of Fireside's, so that it starts quickly.

It answers each search as soon as it is done. One that takes too long or too much memory ends the process, and the
first search with no answer is then known to be the cause.
"""

import pickle
import signal
import sys
import time
from contextlib import suppress
from itertools import islice

MAX_MEMORY = 256 * 2**20
MAX_MATCHES = 10_000
PATTERN_SECONDS = 0.05  # of CPU time, so that a busy machine fails no pattern
NO_MATCH, MATCH, INVALID, TIMED_OUT, NOT_TRIED = range(5)

Group = int | str
Span = tuple[int, int]  # in bytes of UTF-8. That of a group which took no part is empty


def _matches(source: str, flags: str, text: str, groups: tuple[Group, ...]) -> list[list[Span]] | None:
    """For each match, the span of each group. None if the pattern is not valid."""
    import regress

    try:
        pattern = regress.Regex(source, flags)
    except regress.RegressError:
        return None
    found = (pattern.find_iter(text) or ()) if groups and "g" in flags else filter(None, [pattern.find(text)])
    slices = (
        (match.named_group(group) if isinstance(group, str) else match.group(group) for group in groups)
        for match in islice(found, MAX_MATCHES)
    )
    return [[(each.start, each.stop) if each else (0, 0) for each in row] for row in slices]


if sys.platform == "win32":  # where only the parent's watch limits this process

    def _limit_memory() -> None: ...

    def _limit_time(seconds: float) -> None: ...

else:
    import resource

    def _limit_memory() -> None:
        for kind, limit in ((resource.RLIMIT_DATA, MAX_MEMORY), (resource.RLIMIT_CORE, 0)):
            with suppress(ValueError):  # the system's own is lower
                resource.setrlimit(kind, (limit, limit))

    def _limit_time(seconds: float) -> None:
        signal.setitimer(signal.ITIMER_PROF, seconds)  # whose signal ends the process


def _answer(answer: object) -> None:
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def _serve() -> None:
    _matches("", "", "", ())  # so that no pattern is charged for the import
    _limit_memory()
    while True:
        searches, seconds = pickle.load(sys.stdin.buffer)
        _answer("ready")
        deadline = time.process_time() + seconds
        for search in searches:
            outcome, matches = NOT_TRIED, None
            if seconds > 0:
                _limit_time(PATTERN_SECONDS)
                matches = _matches(*search)
                _limit_time(0)
                outcome = INVALID if matches is None else MATCH if matches else NO_MATCH
                seconds = deadline - time.process_time()
            _answer((outcome, matches or [], seconds))


if __name__ == "__main__":
    _serve()
