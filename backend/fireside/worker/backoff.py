"""How long to wait before starting an engine again."""

import math
import time

RESTART_SECONDS = (0.5, 2, 5, 15, 30)  # after the first death in a row, the second, ...
STEADY_SECONDS = 60  # an engine that served this long starts the count anew


class Backoff:
    def __init__(self) -> None:
        self.deaths = 0
        self._ready_at = math.inf

    def note_ready(self) -> None:
        self._ready_at = min(self._ready_at, time.monotonic())

    def note_death(self) -> float:
        """Returns the seconds to wait."""
        self.deaths = 1 if time.monotonic() - self._ready_at > STEADY_SECONDS else self.deaths + 1
        self._ready_at = math.inf
        return RESTART_SECONDS[min(self.deaths, len(RESTART_SECONDS)) - 1]
