"""How slow work tells the terminal and the page where it stands."""

from collections.abc import Callable
from typing import Literal

import msgspec


class Progress(msgspec.Struct, frozen=True):
    stage: Literal["downloading", "calibrating", "quantizing", "loading", "compiling", "measuring"]
    done: int = 0
    total: int = 0  # 0 when unknown; bytes while downloading, otherwise parts
    plan: str | None = None  # where the layers go, as a table, from when that is settled


OnProgress = Callable[[Progress], None]


def ignore_progress(_: Progress) -> None:
    """The listener for callers that show nothing."""
