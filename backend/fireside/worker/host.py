"""The engine's end of the protocol, whether a pipe or Ray carries it."""

import os
import queue
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fireside.engine_api.messages import Event, Failed, GenerationRequest, TokenDelta
from fireside.errors import FiresideError
from fireside.options import ModelOptions
from fireside.progress import OnProgress
from fireside.worker import protocol
from fireside.worker.local import import_engine
from fireside.worker.protocol import Cancel, Forget, Load, Progressed, Ready, Refused, Resize

if TYPE_CHECKING:
    from fireside.worker.engines import AnyEngine

STATUS_SECONDS = 1.0
BATCH_SECONDS = 1 / 60  # between frames, so that the work of streaming does not grow with the engine's speed
# Between the pieces of a person's reply, for a model on the CPU: all that passes one on or draws it takes its cores.
CPU_BATCH_SECONDS = 0.1

OpenEngine = Callable[[str, ModelOptions, OnProgress, Path | None, Callable[[], None]], "AnyEngine"]


class Host:
    """Takes over its process, which then ends if any of its threads fails."""

    def __init__(self, open_engine: OpenEngine) -> None:
        threading.excepthook = _exit_on_thread_error
        self._open_engine = open_engine
        self.engine: AnyEngine | None = None
        self._outbox: queue.SimpleQueue[protocol.Report] = queue.SimpleQueue()
        self._status_due = threading.Event()
        self._batched_at, self._was_streaming = 0.0, False
        self._is_urgent = threading.Event()  # the outbox has what should not wait for CPU_BATCH_SECONDS

    def handle(self, command: protocol.EngineCommand) -> None:
        """Slow work runs on other threads, so that the caller notices at once when the parent has gone."""
        if isinstance(command, Load):
            self.answer_later(partial(self._load, command))
        else:
            self._forward(command)
        self._status_due.set()

    def answer_later(self, work: Callable[[OnProgress], protocol.Report]) -> None:
        _start(self._answer, partial(work, lambda progress: self._outbox.put(Progressed(progress))))

    def next_reports(self) -> list[protocol.Report]:
        """Waits until there is something to say."""
        time.sleep(max(self._batched_at + BATCH_SECONDS - time.monotonic(), 0))
        if self._was_streaming:
            self._is_urgent.wait(self._batched_at + CPU_BATCH_SECONDS - time.monotonic())
        reports = [self._outbox.get()]
        self._is_urgent.clear()
        reports += [self._outbox.get() for _ in range(self._outbox.qsize())]
        self._batched_at = time.monotonic()
        self._was_streaming = any(isinstance(report, TokenDelta) for report in reports)
        return merge_deltas(reports)

    def _listener(self, engine: "AnyEngine", request: GenerationRequest) -> Callable[[Event], None]:
        """A reply's first token and its end never wait."""
        is_batched, has_begun = "cpu" in engine.info.devices and not request.from_api, False

        def emit(event: Event) -> None:
            nonlocal has_begun
            self._outbox.put(event)
            if not (is_batched and has_begun and isinstance(event, TokenDelta)):
                self._is_urgent.set()
            has_begun = isinstance(event, TokenDelta)

        return emit

    def _forward(self, command: Resize | GenerationRequest | Cancel | Forget) -> None:
        engine = self.engine
        assert engine, "the parent waits for Ready"
        match command:
            case GenerationRequest():
                try:
                    engine.submit(command, self._listener(engine, command))
                except FiresideError as error:
                    self._outbox.put(Failed(command.id, str(error)))
            case Cancel(request):
                engine.cancel(request)
            case Forget():
                _start(self._forget, engine, command)
            case Resize(context, prefill_chunk):
                self._answer(lambda: Ready(engine.resize(context, prefill_chunk)))

    def _forget(self, engine: "AnyEngine", command: Forget) -> None:
        with suppress(FiresideError):  # the engine has closed, and the next one will be asked
            engine.forget(*command.owners)
            self._outbox.put(command)

    def _load(self, command: Load, on_progress: OnProgress) -> Ready:
        if not command.options.ray:
            import_engine(command.model, on_progress)
        folder = Path(command.cache_folder) if command.cache_folder else None
        self.engine = self._open_engine(command.model, command.options, on_progress, folder, self._status_due.set)
        self.engine.compile_ahead()
        _start(self._report_status, self.engine)
        return Ready(self.engine.info)

    def _answer(self, work: Callable[[], protocol.Report]) -> None:
        try:
            self._outbox.put(work())
        except FiresideError as error:
            self._outbox.put(Refused(str(error)))

    def _report_status(self, engine: "AnyEngine") -> None:
        """Each second while there is work, and never while there is none. Asking waits for the step to end."""
        with suppress(FiresideError):  # the engine has closed
            while self._status_due.wait():
                self._status_due.clear()
                self._outbox.put(status := engine.status())
                if status.running or status.waiting:
                    self._status_due.set()
                time.sleep(STATUS_SECONDS)


def merge_deltas(reports: list[protocol.Report]) -> list[protocol.Report]:
    """One delta for each request's tokens. Text that was held back until the end stays a delta of its own."""
    joined: list[protocol.Report] = []
    places: dict[int, int] = {}
    for report in reports:
        if isinstance(report, TokenDelta) and report.token_ids:
            place = places.setdefault(report.request, len(joined))
            if place < len(joined) and isinstance(first := joined[place], TokenDelta):
                token_ids, logprobs = first.token_ids + report.token_ids, first.logprobs + report.logprobs
                joined[place] = TokenDelta(report.request, first.text + report.text, token_ids, logprobs)
                continue
        joined.append(report)
    return joined


def _start(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _exit_on_thread_error(failure: threading.ExceptHookArgs) -> None:
    """A thread that died would leave requests hanging. A process that dies is replaced."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)
