"""A step as a list of moves: kernel calls on one device, which can be recorded, and what must happen between them."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from fireside.kernels.interface import Kernels


class Move(NamedTuple):
    kernels: Kernels[Any] | None  # None for anything else, such as a copy between devices or a sum over ranks
    make: Callable[[], object]


def play(moves: Iterable[Move]) -> None:
    for move in moves:
        move.make()


def record(moves: Iterable[Move]) -> Callable[[], None]:
    """A function that plays them. Each run of moves on one device is a single replay, so a lone device has just one."""
    runs = [(kernels, partial(play, list(run))) for kernels, run in groupby(moves, lambda move: move.kernels)]
    replays = [Move(kernels, kernels.record(run) if kernels else run) for kernels, run in runs]
    return partial(play, replays)
