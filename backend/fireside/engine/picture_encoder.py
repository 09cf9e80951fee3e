"""Gives a step the embeddings of the pictures' tokens in it."""

import io
from collections import OrderedDict
from collections.abc import Sequence

from PIL import Image
from torch import Tensor

from fireside.distributed.messages import StepInput
from fireside.engine.job import Job
from fireside.engine.picture_runs import PictureRun, rope_axes
from fireside.engine.scheduler import Work
from fireside.kernels.paging import Span
from fireside.model.vision.config import Vision
from fireside.model.vision.tower import Tower

KEPT_BYTES = 64 * 2**20  # of the latest embeddings


class PictureEncoder:
    """Runs the tower only for tokens that are about to be prefilled, so a picture in the KV cache costs nothing."""

    def __init__(self, vision: Vision, tower: Tower) -> None:
        self._vision, self._tower = vision, tower
        # For a run that spans steps, or is in a message that was edited. Like pages, never shared across salts.
        self._latest = OrderedDict[tuple[str, bytes], Tensor]()

    def prepare(self, plan: Sequence[Work[Job]], step: StepInput) -> dict[int, Tensor]:
        """Adds the pictures' part to the step, and returns their embeddings by the row at which they begin."""
        if not any(work.sequence.picture_runs for work in plan):
            return {}
        embeddings, row = {}, 0
        for work in plan:
            if self._vision.mrope_section:
                step.rope_axes.extend(rope_axes(work.sequence.picture_runs, work.start, work.rows))
            for run in work.sequence.picture_runs:
                start, end = max(run.positions.start, work.start), min(run.positions.stop, work.start + work.rows)
                if start < end:
                    first = row + start - work.start
                    skipped = start - run.positions.start
                    embeddings[first] = self._encode(work.sequence.cache_salt, run)[skipped : skipped + end - start]
                    if self._vision.bidirectional:
                        step.bidirectional.append((first, Span(work.sequence.slot, start, end - start)))
            row += work.rows
        return embeddings

    def forget(self) -> None:
        self._latest.clear()

    def _encode(self, cache_salt: str, run: PictureRun) -> Tensor:
        key = cache_salt, run.key
        if key not in self._latest:
            while sum(each.nbytes for each in self._latest.values()) > KEPT_BYTES:
                self._latest.popitem(last=False)
            self._latest[key] = self._tower(Image.open(io.BytesIO(run.data)), run.index).cpu()
        self._latest.move_to_end(key)
        return self._latest[key]
