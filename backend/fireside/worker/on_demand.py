"""Both ends of a process that holds a small model. It starts on first use, and ends when it is idle."""

import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from fireside.errors import FiresideError, ModelError, OptionError
from fireside.processes import take_stdin
from fireside.progress import OnProgress, Progress
from fireside.speech.messages import Transcribe
from fireside.worker import protocol
from fireside.worker.child import Child
from fireside.worker.protocol import BadInput, Embed, Progressed, Refused

IDLE_SECONDS = 600

Request = Embed | Transcribe
Answerer = Callable[[Any], protocol.Report]


class OnDemand:
    def __init__(self, module: str, name: str, model: str | None) -> None:
        self.model = model
        self.download: Progress | None = None
        self._module, self._name = module, name
        self._requests: queue.SimpleQueue[tuple[Request, Future[Any]]] = queue.SimpleQueue()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def count_waiting(self) -> int:
        return self._requests.qsize()

    def ask(self, request: Request) -> Future[Any]:
        """It fails with ModelError if the model cannot be had, and with OptionError for the request's own fault."""
        answer = Future[Any]()
        self._requests.put((request, answer))
        return answer

    def _run(self) -> None:
        while True:
            request, answer = self._requests.get()
            try:
                self._serve(Child(request, self._module), request, answer)
            except OSError as error:
                answer.set_exception(ModelError(f"The {self._name}'s process cannot start ({error})."))
            except UnicodeError:
                answer.set_exception(ModelError(f"The path of the {self._name} is not valid UTF-8. Rename it."))

    def _serve(self, child: Child, request: Request, answer: Future[Any]) -> None:
        """Until the child has exited."""
        first = answer
        for report in child.reports():
            self.download = report.progress if isinstance(report, Progressed) else None
            match report:
                case Progressed():
                    continue
                case Refused(message):
                    answer.set_exception(ModelError(message))
                    child.stop()
                    continue
                case BadInput(message):
                    answer.set_exception(OptionError(message))
                case _:
                    answer.set_result(report)
            try:
                request, answer = self._requests.get(timeout=IDLE_SECONDS)
                child.send(request)
            except queue.Empty:
                child.stop()
        self.download = None
        if not first.done():
            first.set_exception(ModelError(f"The {self._name}'s process {child.exit_reason()}. Try again."))
        elif not answer.done():  # it may have died while idle, so a new one tries once
            self._requests.put((request, answer))


def serve(load: Callable[[str, OnProgress], Answerer]) -> None:
    """The child's end. It exits as soon as its input closes, even in the middle of a long request."""
    commands, output, answerer = take_stdin(), protocol.take_stdout(), None
    requests = queue.SimpleQueue[Any]()

    def report(message: protocol.Report) -> None:
        protocol.write_frame(output, protocol.frame_of([message]))

    def read() -> None:
        for command in protocol.read_commands(commands):
            requests.put(command)
        os._exit(0)

    threading.Thread(target=read, daemon=True).start()
    with suppress(BrokenPipeError):
        while request := requests.get():
            try:
                answerer = answerer or load(request.model, lambda progress: report(Progressed(progress)))
                report(answerer(request))
            except FiresideError as error:
                report(BadInput(str(error)) if answerer else Refused(str(error)))
    os._exit(0)
