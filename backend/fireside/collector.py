"""Keeps Python's garbage collector away from the many lasting objects of imports, in processes that are ours."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """What is made inside is never searched again, which also shortens later collections and the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
