"""A loaded model as the web process sees it: its tokenizer is here, and its engine is in a child."""

import threading
from collections.abc import Callable
from pathlib import Path

from fireside.engine_api.messages import Event, Failed, Finished, GenerationRequest
from fireside.engine_api.settings import Sampling
from fireside.loader.info import ModelInfo
from fireside.text.chat_format import ChatFormat, load_chat_format
from fireside.text.tokenizer import load_tokenizer
from fireside.validation import parse
from fireside.worker.child import Child
from fireside.worker.choice import Choice, ModelSettings
from fireside.worker.protocol import Cancel

# Recording probabilities is lost in the noise of a CPU's step, but would slow a GPU's.
CPU_ALTERNATIVES = 5

LOST = "The model stopped before it had finished."


class RemoteModel:
    def __init__(self, child: Child, info: ModelInfo, choice: Choice, settings: ModelSettings) -> None:
        self.info = info
        self.sized = threading.Event()  # cleared while the engine changes its context
        self.tokenizer = load_tokenizer(Path(info.path))
        self._child = child
        self._prompt_format = choice.options.prompt_format
        self.configure(settings)
        self._lock = threading.Lock()
        self._listeners: dict[int, Callable[[Event], None]] = {}
        self._lost = False

    def configure(self, settings: ModelSettings) -> None:
        default = self._load_format(self._prompt_format, settings)
        self._settings, self._formats = settings, dict[str | None, ChatFormat]({None: default})

    @property
    def sampling(self) -> Sampling:
        """What a conversation starts from."""
        logprobs = CPU_ALTERNATIVES if self.info.devices == ("cpu",) else None
        return parse(Sampling, {"logprobs": logprobs, **self.info.sampling_defaults, **self._settings.sampling})

    def chat_format(self, name: str | None = None) -> ChatFormat:
        formats = self._formats
        if name not in formats:
            formats[name] = self._load_format(name, self._settings)
        return formats[name]

    def submit(self, request: GenerationRequest, emit: Callable[[Event], None]) -> None:
        with self._lock:
            if self._lost:
                emit(Failed(request.id, LOST, "lost"))
                return
            self._listeners[request.id] = emit
        self._child.send(request)

    def cancel(self, request_id: int) -> None:
        self._child.send(Cancel(request_id))

    def deliver(self, event: Event) -> None:
        with self._lock:
            if emit := self._listeners.get(event.request):
                emit(event)
                if isinstance(event, Finished | Failed):
                    del self._listeners[event.request]

    def abandon(self) -> None:
        """End every request, because the engine will answer no more."""
        with self._lock:
            self._lost = True
            self.sized.set()
            while self._listeners:
                request_id, emit = self._listeners.popitem()
                emit(Failed(request_id, LOST, "lost"))

    def _load_format(self, name: str | None, settings: ModelSettings) -> ChatFormat:
        return load_chat_format(Path(self.info.path), self.tokenizer, name, self.info.vision, settings.chat_template)
