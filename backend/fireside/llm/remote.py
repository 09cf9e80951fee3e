"""`fireside.connect`: the model of a running server. `server/api/library.py` is the other end."""

import queue
from collections.abc import Iterable, Iterator
from typing import NoReturn, TypeVar

from msgspec.structs import replace

from fireside.client import Client
from fireside.errors import FiresideError
from fireside.llm.model import LLM
from fireside.llm.protocol import Event, PlainMessage, Replies, Request
from fireside.loader.info import ModelInfo
from fireside.text.messages import Message
from fireside.validation import as_text, as_token_ids

T = TypeVar("T")


class RemoteTransport:
    """It is its own tokenizer too."""

    def __init__(self, client: Client, model: str | None) -> None:
        self._client, self._model = client, model or ""

    @property
    def info(self) -> ModelInfo:
        """Asked each time, since the server's owner may change the model."""
        return self._ask("info", ModelInfo)

    @property
    def tokenizer(self) -> "RemoteTransport":
        return self

    def encode(self, text: str) -> list[int]:
        return self._ask("encode", list[int], text=as_text(text, "What is encoded"))

    def decode(self, ids: Iterable[int]) -> str:
        return self._ask("decode", str, ids=as_token_ids(ids))

    def start(self, request: Request[Message]) -> Replies:
        sent = replace(request, messages=list(map(PlainMessage.of, request.messages)))
        body, inbox = {"model": self._model, "stream": True, "request": sent}, queue.SimpleQueue[Event | None]()
        future = self._client.stream("/v1/library/replies", body, Event, inbox.put)
        future.add_done_callback(lambda _: inbox.put(None))

        def events() -> Iterator[Event]:
            yield from iter(inbox.get, None)
            if not future.cancelled():
                future.result()

        return Replies(events(), future.cancel)

    def logits(self, token_ids: list[int], adapter: str | None) -> NoReturn:
        raise FiresideError("A server does not send logits. Ask for logprobs, or use fireside.load.")

    def resize(self, context: int | None, prefill_chunk: int | None) -> NoReturn:
        raise FiresideError("A server's model is everyone's. Change its context in the page, or use fireside.load.")

    def close(self) -> None:
        self._client.close()

    def __str__(self) -> str:
        return f"{self._model} at {self._client.url}".lstrip()

    def _ask(self, what: str, gives: type[T], **fields: object) -> T:
        answer: T = self._client.call("POST", f"/v1/library/{what}", {"model": self._model, **fields}, gives)
        return answer


def connect(url: str, key: str | None = None, *, model: str | None = None) -> LLM:
    """Use the server at `url`. A shared one needs a `key`. Without a `model`, its current one answers."""
    address = as_text(url, "The address").strip().rstrip("/").removesuffix("/v1")
    client = Client(address if "://" in address else f"http://{address}", key and as_text(key, "The key").strip())
    return connect_through(client, model)


def connect_through(client: Client, model: str | None) -> LLM:
    transport = RemoteTransport(client, model)
    _ = transport.info  # so that a wrong address, key or name fails here
    return LLM(transport)
