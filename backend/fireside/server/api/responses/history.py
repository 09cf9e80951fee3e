"""Recent responses, which a request may go on from or refer to. They are kept in memory alone."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from cachetools import TTLCache

from fireside.server.api.errors import ApiError
from fireside.server.api.responses.answers import ModelResponse
from fireside.server.api.responses.requests import InputItem, ResponseRequest

BYTES_FOR_EACH = 2**25

_GONE = "It may have expired, been made with store false or another key, or been lost in a restart."


class Stored(NamedTuple):
    owner: str
    input: bytes  # JSON, of the whole conversation before the response
    response: bytes


class _Output(msgspec.Struct):
    output: list[InputItem]


def item_id(prefix: str, response_id: str, index: int) -> str:
    """It names its response, so that a reference to it can be looked up."""
    return f"{prefix}_{response_id.removeprefix('resp_')}_{index}"


class ResponseHistory:
    """Each person has so many bytes, and a response is found only by the `owner` that made it."""

    def __init__(self, seconds: float) -> None:
        self._lock = threading.Lock()
        self._kept = defaultdict[str, TTLCache[str, Stored]](lambda: TTLCache(BYTES_FOR_EACH, seconds, getsizeof=_size))

    def add(self, person: str, owner: str, items: Sequence[InputItem], response: ModelResponse) -> None:
        stored = Stored(owner, msgspec.json.encode(items), msgspec.json.encode(response))
        with self._lock:
            for kept in self._kept.values():
                kept.expire()
            if _size(stored) <= BYTES_FOR_EACH:
                self._kept[person][response.id] = stored

    def get(self, person: str, owner: str, id: str, param: str | None = None) -> Stored:
        """`param` is the field that named it, unless the address did."""
        with self._lock:
            stored = self._kept[person].get(id)
        if stored and stored.owner == owner:
            return stored
        if not param:
            raise ApiError(f"There is no such response. {_GONE}", code="not_found", status=404)
        message = f"The response that {param} refers to was not found. {_GONE} Send the whole conversation."
        raise ApiError(message, param, code="previous_response_not_found")

    def delete(self, person: str, owner: str, id: str) -> None:
        self.get(person, owner, id)
        with self._lock:
            self._kept[person].pop(id, None)

    def conversation(self, person: str, owner: str, request: ResponseRequest) -> list[InputItem]:
        """All that the request's response follows."""
        items: list[InputItem] = []
        if request.previous_response_id:
            stored = self.get(person, owner, request.previous_response_id, "previous_response_id")
            items = msgspec.json.decode(stored.input, type=list[InputItem]) + _output_of(stored)
        unused: dict[str, dict[str | None, InputItem]] = {}  # the items of each response that is referred to
        for index, item in enumerate(request.items):
            if not item.is_reference:
                items.append(item)
                continue
            id, param = "resp_" + (item.id or "").partition("_")[2].partition("_")[0], f"input[{index}].id"
            if id not in unused:
                unused[id] = {each.id: each for each in _output_of(self.get(person, owner, id, param))}
            if item.id not in unused[id]:
                raise ApiError("That response has no such item, or the input refers to it twice.", param)
            items.append(unused[id].pop(item.id))
        return items


def _output_of(stored: Stored) -> list[InputItem]:
    return msgspec.json.decode(stored.response, type=_Output).output


def _size(stored: Stored) -> int:
    return len(stored.input) + len(stored.response)
