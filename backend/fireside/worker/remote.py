"""A loaded model as the web process sees it: its tokenizer is here, and its engine is in a child."""

import threading
from collections.abc import Callable
from pathlib import Path

import msgspec

from fireside.engine_api.messages import Event, Failed, Finished, GenerationRequest
from fireside.engine_api.settings import Sampling
from fireside.loader.info import ModelInfo
from fireside.text.chat_format import ChatFormat, load_chat_format
from fireside.text.tokenizer import load_tokenizer
from fireside.worker.child import Child
from fireside.worker.protocol import Cancel, Forget

# Recording probabilities is lost in the noise of a CPU's step, but would slow a GPU's.
CPU_ALTERNATIVES = 5

LOST = "The model stopped before it had finished."


class RemoteModel:
    def __init__(self, child: Child, info: ModelInfo, prompt_format: str | None) -> None:
        self.info = info
        self.tokenizer = load_tokenizer(Path(info.path))
        self._child = child
        self._formats: dict[str | None, ChatFormat] = {
            None: load_chat_format(Path(info.path), self.tokenizer, prompt_format, info.vision)
        }
        self._lock = threading.Lock()
        self._listeners: dict[int, Callable[[Event], None]] = {}
        self._lost = False

    @property
    def sampling(self) -> Sampling:
        """What a conversation starts from."""
        logprobs = CPU_ALTERNATIVES if self.info.devices == ("cpu",) else None
        return msgspec.convert({"logprobs": logprobs, **self.info.sampling_defaults}, Sampling)

    def chat_format(self, name: str | None) -> ChatFormat:
        if name not in self._formats:
            self._formats[name] = load_chat_format(Path(self.info.path), self.tokenizer, name, self.info.vision)
        return self._formats[name]

    def submit(self, request: GenerationRequest, emit: Callable[[Event], None]) -> None:
        with self._lock:
            if self._lost:
                emit(Failed(request.id, LOST, "lost"))
                return
            self._listeners[request.id] = emit
        self._child.send(request)

    def cancel(self, request_id: int) -> None:
        self._child.send(Cancel(request_id))

    def forget(self, conversations: list[str]) -> None:
        if conversations:
            self._child.send(Forget(conversations))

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
            while self._listeners:
                request_id, emit = self._listeners.popitem()
                emit(Failed(request_id, LOST, "lost"))
