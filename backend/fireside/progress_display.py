"""Progress bars on standard error, which leaves standard output to the results."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from msgspec.structs import replace
from rich import filesize
from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from fireside.progress import OnProgress, Progress

SLOW_STAGES = ("downloading", "calibrating", "quantizing")  # minutes, and only the first time
PATIENCE_SECONDS = 2.0  # within which a tiny model is through them all


@contextmanager
def progress_display() -> Iterator[OnProgress]:
    """Yield a listener that draws the current stage as a bar, as one line in a notebook, or as a log in a pipe."""
    console = Console(stderr=True, highlight=False)
    if console.is_jupyter:
        with closing(_Line()) as line:
            yield _with_plans(console, line.show)
        return
    if not console.is_interactive:
        yield _with_plans(console, _Log(console).show)
        return
    columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[amount]}"), TimeRemainingColumn()
    with Bars(*columns, console=console, transient=True, redirect_stdout=False) as bars:
        yield _with_plans(console, _Bar(bars).show)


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


def _with_plans(console: Console, show: OnProgress) -> OnProgress:
    printed: set[str] = set()

    def listen(progress: Progress) -> None:
        if progress.plan and progress.plan not in printed:
            printed.add(progress.plan)
            console.print(progress.plan, style="dim", markup=False, emoji=False, soft_wrap=True)
        show(progress)

    return listen


class _Bar:
    def __init__(self, bars: Bars) -> None:
        self._bars = bars
        self._stage = ""
        self._task: TaskID | None = None

    def show(self, progress: Progress) -> None:
        if self._task is None or progress.stage != self._stage:
            if self._task is not None:
                self._bars.remove_task(self._task)
            self._stage = progress.stage
            self._task = self._bars.add_task(progress.stage.capitalize(), total=None, amount="")
        self._bars.update(self._task, completed=progress.done, total=progress.total or None, amount=_amount(progress))


class _Line:
    """Writes over itself. In a notebook, rich would make each line an output of its own, and its bars need widgets."""

    def __init__(self) -> None:
        self._text = ""

    def show(self, progress: Progress) -> None:
        text = describe_progress(progress).ljust(len(self._text))
        if text != self._text:
            self._text = text
            print(f"\r{text}", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._text:
            print(file=sys.stderr, flush=True)


class _Log:
    """One line for each stage, and one for each tenth of a slow one."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._logged: set[tuple[str, int]] = set()

    def show(self, progress: Progress) -> None:
        measured = progress.stage in SLOW_STAGES and progress.total > 0
        step = progress.stage, 10 * progress.done // progress.total if measured else -1
        if step not in self._logged:
            self._logged.add(step)
            self._console.print(progress.stage.capitalize() + (f" {_amount(progress)}" if measured else "..."))


def describe_progress(progress: Progress) -> str:
    return f"{progress.stage.capitalize()} {_amount(progress)}".rstrip()


def _amount(progress: Progress) -> str:
    if not progress.total:
        return ""
    if progress.stage == "downloading":
        return f"{filesize.decimal(progress.done)} of {filesize.decimal(progress.total)}"
    return f"{progress.done} of {progress.total}"
