"""A loaded model as the web process sees it: its tokenizer is here, and its engine is in a child."""

import itertools
import queue
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec

from fireside.engine.messages import Event, Failed, Finished, GenerationRequest, Priority
from fireside.engine.settings import Sampling
from fireside.errors import FiresideError
from fireside.loader.info import ModelInfo
from fireside.text.chat_format import ChatFormat, load_chat_format
from fireside.text.tokenizer import load_tokenizer
from fireside.worker.child import Child
from fireside.worker.protocol import Cancel, Forget

# Recording probabilities is lost in the noise of a CPU's step, but would slow a GPU's.
CPU_ALTERNATIVES = 5


class EngineLostError(FiresideError):
    """The engine ended, or was ended, before it had answered."""


class Job:
    """One request in flight. Iterating gives its events, up to the last."""

    def __init__(self, child: Child, id: int, events: queue.SimpleQueue[Event | None]) -> None:
        self.id = id
        self.cancel = partial(child.send, Cancel(id))
        self.events = events

    def __iter__(self) -> Iterator[Event]:
        while event := self.events.get():
            yield event
            if isinstance(event, Finished | Failed):
                return
        raise EngineLostError("The model stopped before it had finished.")


class RemoteModel:
    def __init__(self, child: Child, info: ModelInfo, prompt_format: str | None) -> None:
        self.info = info
        self.tokenizer = load_tokenizer(Path(info.path))
        self._child = child
        self._formats: dict[str | None, ChatFormat] = {
            None: load_chat_format(Path(info.path), self.tokenizer, prompt_format)
        }
        self._ids = itertools.count()
        self._lock = threading.Lock()
        self._jobs: dict[int, Job] = {}
        self._lost = False

    @property
    def sampling(self) -> Sampling:
        """What a conversation starts from."""
        logprobs = CPU_ALTERNATIVES if self.info.devices == ("cpu",) else None
        return msgspec.convert({"logprobs": logprobs, **self.info.sampling_defaults}, Sampling)

    def chat_format(self, name: str | None) -> ChatFormat:
        if name not in self._formats:
            self._formats[name] = load_chat_format(Path(self.info.path), self.tokenizer, name)
        return self._formats[name]

    def start(
        self,
        priority: Priority,
        prompt: list[int],
        sampling: Sampling,
        *,
        cache_salt: str,
        owner: str,
        user: str = "",
        grammar: str | None = None,
        events: queue.SimpleQueue[Event | None] | None = None,
    ) -> Job:
        """Jobs that are given the same queue of `events` can be followed together."""
        with self._lock:
            if self._lost:
                raise EngineLostError("The model has stopped.")
            id = next(self._ids)
            job = self._jobs[id] = Job(self._child, id, events or queue.SimpleQueue())
        request = GenerationRequest(
            id=id,
            priority=priority,
            prompt=prompt,
            sampling=sampling,
            grammar=grammar,
            user=user,
            cache_salt=cache_salt,
            owner=owner,
        )
        self._child.send(request)
        return job

    def forget(self, conversations: list[str]) -> None:
        if conversations:
            self._child.send(Forget(conversations))

    def deliver(self, event: Event) -> None:
        with self._lock:
            if job := self._jobs.get(event.request):
                job.events.put(None if isinstance(event, Failed) and event.fault == "lost" else event)
                if isinstance(event, Finished | Failed):
                    del self._jobs[event.request]

    def abandon(self) -> None:
        """End every job, because the engine will answer no more."""
        with self._lock:
            self._lost = True
            while self._jobs:
                self._jobs.popitem()[1].events.put(None)
