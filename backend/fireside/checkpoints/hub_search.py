"""Searches Hugging Face, and reads a repository's listing and headers without downloading its weights."""

from pathlib import Path
from typing import NamedTuple

import httpx2
import msgspec

from fireside.checkpoints.files import shards_of
from fireside.checkpoints.gguf_header import PEEK_BYTES, GgufHeader, join_headers, parse_header
from fireside.checkpoints.hub_client import get_json, list_files, read_range
from fireside.checkpoints.hub_id import HubId
from fireside.errors import ModelError

MOST_RESULTS = 30

_HEADER_ENDS = (PEEK_BYTES, 1 << 21, 1 << 23, 1 << 24, 1 << 26)  # a header does not say how long it is
_MOST_JSON_BYTES = 1 << 25  # the index of a large mixture of experts has many megabytes


class _Gguf(msgspec.Struct):
    architecture: str | None = None


class _Config(msgspec.Struct):
    model_type: object = None  # as its uploader wrote it


class HubModel(msgspec.Struct):
    id: str
    downloads: int = 0  # in the last 30 days
    gated: bool | str = False
    tags: list[str] = []
    gguf: _Gguf | None = None
    config: _Config | None = None


def search_hub(words: str) -> list[HubModel]:
    """The most downloaded of those whose ids hold the words."""
    wanted = [name for name in HubModel.__struct_fields__ if name != "id"]
    query = {"search": words, "sort": "downloads", "limit": MOST_RESULTS, "expand": wanted}
    try:
        return msgspec.json.decode(get_json("/api/models", query), type=list[HubModel])
    except (httpx2.HTTPError, OSError, msgspec.DecodeError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"it answered {status}" if status else "it cannot be reached, or HF_HUB_OFFLINE is set"
        raise ModelError(f"Hugging Face cannot be searched: {cause}. Try again, or give a model's id.") from None


class Repository(NamedTuple):
    """At one commit. Its methods raise the client's errors, so call them inside `explained`."""

    repo: str
    commit: str
    sizes: dict[str, int]  # by the names of its files

    @classmethod
    def open(cls, wanted: HubId) -> "Repository":
        return cls(wanted.repo, *list_files(wanted))

    def read(self, name: str, most_bytes: int = _MOST_JSON_BYTES) -> bytes:
        return read_range(self.repo, self.commit, name, 0, most_bytes)

    def read_headers(self, first: str) -> GgufHeader:
        return join_headers([self._read_header(name) for name in shards_of(first)])

    def _read_header(self, name: str) -> GgufHeader:
        start = b""
        for end in _HEADER_ENDS:
            start += read_range(self.repo, self.commit, name, len(start), end)
            if header := parse_header(start, Path(name)):
                return header
            if len(start) >= self.sizes[name]:
                break
        raise ModelError(f"{name} is cut short or damaged. Choose another upload of the model.")
