"""Progress bars on standard error, which leaves standard output to the results."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace
from rich import filesize
from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from fireside.progress import OnProgress, Progress

SLOW_STAGES = ("downloading", "calibrating", "quantizing")  # minutes, and only the first time
PATIENCE_SECONDS = 2.0  # within which a tiny model is through them all


@contextmanager
def progress_display() -> Iterator[OnProgress]:
    """Yield a listener that draws the current stage as a bar, as one line in a notebook, or as a log in a pipe."""
    console = Console(stderr=True, highlight=False)
    display = _line if console.is_jupyter else _bar if console.is_interactive else _log
    printed: set[str] = set()
    with display(console) as show:

        def listen(progress: Progress) -> None:
            if progress.plan and progress.plan not in printed:
                printed.add(progress.plan)
                console.print(progress.plan, style="dim", markup=False, emoji=False, soft_wrap=True)
            show(progress)

        yield listen


@contextmanager
def slow_progress_display() -> Iterator[OnProgress]:
    """The same, but it leaves standard error alone unless there is a long wait."""
    due = time.monotonic() + PATIENCE_SECONDS
    with ExitStack() as stack:
        show: OnProgress | None = None

        def listen(progress: Progress) -> None:
            nonlocal show
            if show or (progress.stage in SLOW_STAGES and time.monotonic() >= due):
                show = show or stack.enter_context(progress_display())
                show(replace(progress, plan=None))

        yield listen


@contextmanager
def _bar(console: Console) -> Iterator[OnProgress]:
    columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[amount]}"), TimeRemainingColumn()
    with Bars(*columns, console=console, transient=True, redirect_stdout=False) as bars:

        def show(progress: Progress) -> None:
            if bars.tasks and bars.tasks[0].description != progress.stage.capitalize():
                bars.remove_task(bars.task_ids[0])
            if not bars.tasks:
                bars.add_task(progress.stage.capitalize(), total=None, amount="")
            (task,) = bars.task_ids
            bars.update(task, completed=progress.done, total=progress.total or None, amount=_amount(progress))

        yield show


@contextmanager
def _line(_: Console) -> Iterator[OnProgress]:
    """Writes over itself. In a notebook, rich would make each line an output of its own, and its bars need widgets."""
    shown = ""

    def show(progress: Progress) -> None:
        nonlocal shown
        if (text := describe_progress(progress).ljust(len(shown))) != shown:
            shown = text
            print(f"\r{text}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if shown:
            print(file=sys.stderr, flush=True)


@contextmanager
def _log(console: Console) -> Iterator[OnProgress]:
    """One line for each stage, and one for each tenth of a slow one."""
    logged: set[tuple[str, int]] = set()

    def show(progress: Progress) -> None:
        measured = progress.stage in SLOW_STAGES and progress.total > 0
        step = progress.stage, 10 * progress.done // progress.total if measured else -1
        if step not in logged:
            logged.add(step)
            console.print(progress.stage.capitalize() + (f" {_amount(progress)}" if measured else "..."))

    yield show


def describe_progress(progress: Progress) -> str:
    return f"{progress.stage.capitalize()} {_amount(progress)}".rstrip()


def _amount(progress: Progress) -> str:
    if not progress.total:
        return ""
    if progress.stage == "downloading":
        return f"{filesize.decimal(progress.done)} of {filesize.decimal(progress.total)}"
    return f"{progress.done} of {progress.total}"
