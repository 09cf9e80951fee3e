"""Where a sequence's pictures are, and their part in its cache keys and its positions. No tensors here."""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from fireside.engine_api.messages import PromptPicture
from fireside.errors import TEXT_ONLY, PictureError
from fireside.model.vision.config import Vision


@dataclass(frozen=True)
class PictureRun:
    """Consecutive tokens that one pass of the tower gives: a picture, or a tile of one."""

    positions: range
    columns: int
    key: bytes  # a hash of all that decides its embeddings
    is_indivisible: bool  # no step may end within it
    index: int  # among its picture's runs
    data: bytes = field(repr=False)


def picture_runs(pictures: Sequence[PromptPicture], vision: Vision | None) -> tuple[PictureRun, ...]:
    if not pictures:
        return ()
    if not vision:
        raise PictureError(TEXT_ONLY)
    runs = []
    for picture in pictures:
        columns, _ = vision.grid(picture.width, picture.height)
        for index, (start, end) in enumerate(picture.runs):
            key = hashlib.sha256(msgspec.json.encode([vision, picture.digest, index])).digest()
            runs.append(PictureRun(range(start, end), columns, key, vision.bidirectional, index, picture.data))
    return tuple(runs)


def hashed_prefix(tokens: list[int], runs: Sequence[PictureRun]) -> list[int]:
    """The tokens up to the end of the last run, with a hash that no id equals in place of each of a picture's."""
    hashed = tokens[: runs[-1].positions.stop] if runs else []
    for run in runs:
        bits = np.frombuffer(hashlib.shake_128(run.key).digest(8 * len(run.positions)), "<u8")
        hashed[run.positions.start : run.positions.stop] = (bits >> 1 | 1 << 62).tolist()
    return hashed[: len(tokens)]  # a prefetch may end within a picture


def rope_axes(runs: Sequence[PictureRun], start: int, rows: int) -> Iterator[tuple[int, int, int]]:
    """Each row's position in time, down and across. A picture takes up only as many positions as its longer side."""
    end, shift = start + rows, 0
    for run in [*runs, None]:
        first = run.positions.start if run else sys.maxsize
        yield from ((position - shift,) * 3 for position in range(start, min(first, end)))
        if run:
            for position in range(max(start, first), min(run.positions.stop, end)):
                down, across = divmod(position - first, run.columns)
                yield first - shift, first - shift + down, first - shift + across
            start = max(start, run.positions.stop)
            shift += len(run.positions) - max(run.columns, len(run.positions) // run.columns)
