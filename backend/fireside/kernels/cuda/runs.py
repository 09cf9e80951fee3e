"""Which of a batch's rows go to a prefill kernel, and which to a decode kernel."""

from collections.abc import Iterator
from itertools import groupby

from fireside.kernels.interface import Batch
from fireside.kernels.paging import Span

SHORTEST_PREFILL = 16  # fewer rows of a sequence are quicker one by one


def runs_of(batch: Batch) -> Iterator[tuple[int, int, Span | None]]:
    """The first row and the length of each long span, and of each run of rows between them."""
    if batch.spans is None:
        yield 0, len(batch.slots), None
        return
    row = 0
    for long_span, spans in groupby(batch.spans, lambda span: span if span.length >= SHORTEST_PREFILL else None):
        rows = sum(span.length for span in spans)
        yield row, rows, long_span
        row += rows
