"""A step as a list of ops: kernel calls on one device, which can be recorded, and what must happen between them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from fireside.kernels.interface import Kernels


class Op(NamedTuple):
    kernels: Kernels[Any] | None  # None for anything else, such as a copy between devices or an all-reduce
    run: Callable[[], object]


def execute(ops: Iterable[Op]) -> None:
    for op in ops:
        op.run()


def record(ops: Iterable[Op]) -> Callable[[], None]:
    """A function that executes them. Each run of ops on one device is a single replay, so a lone device has one."""
    runs = [(kernels, partial(execute, list(run))) for kernels, run in groupby(ops, lambda op: op.kernels)]
    replays = [Op(kernels, kernels.record(run) if kernels else run) for kernels, run in runs]
    return partial(execute, replays)


def compile_ahead(ops: Iterable[Op]) -> None:
    """Start to compile their kernels, without executing any."""
    by_device = defaultdict[Kernels[Any], list[Op]](list)
    for op in ops:
        if op.kernels:
            by_device[op.kernels].append(op)
    for kernels, own in by_device.items():
        kernels.compile_ahead(partial(execute, own))
