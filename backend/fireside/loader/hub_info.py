"""What is known of a model before it is downloaded, as plain data."""

from typing import Literal

import msgspec

from fireside.placement.plan import Plan

Use = Literal["chat", "stories", "pictures"]
Place = Literal["gpu", "split", "cpu"]


class Recommendation(msgspec.Struct, frozen=True):
    model: str
    name: str
    bytes: int
    place: Place
    tokens_per_second: float | None
    downloaded: bool


class HubResult(msgspec.Struct, frozen=True):
    model: str
    downloads: int
    gated: bool
    format: str | None
    runs: bool  # as far as its tags tell


class FilePreview(msgspec.Struct, frozen=True, kw_only=True):
    model: str  # the id that downloads it
    name: str
    bytes: int  # with its companions
    companions: list[str]
    downloaded: bool
    problem: str | None
    needs_bytes: int | None = None  # None if its header has not been read
    plan: Plan | None = None  # None also if it does not fit
    tokens_per_second: float | None = None
