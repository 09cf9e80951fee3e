"""How long to wait before starting an engine again."""

import math
import time

RESTART_SECONDS = (0.5, 2, 5, 15, 30)  # after the first death in a row, the second, ...
STABLE_SECONDS = 60  # an engine that served this long starts the count anew


class Backoff:
    def __init__(self) -> None:
        self.failures = 0
        self._ready_at = math.inf

    def note_ready(self) -> None:
        self._ready_at = min(self._ready_at, time.monotonic())

    def note_failure(self) -> float:
        """Returns the seconds to wait."""
        self.failures = 1 if time.monotonic() - self._ready_at > STABLE_SECONDS else self.failures + 1
        self._ready_at = math.inf
        return RESTART_SECONDS[min(self.failures, len(RESTART_SECONDS)) - 1]
