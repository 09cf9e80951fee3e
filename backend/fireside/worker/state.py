"""What the supervisor tells others of its models."""

from typing import Literal

import msgspec

from fireside.engine_api.messages import Status
from fireside.progress import Progress
from fireside.worker.choice import Choice
from fireside.worker.remote import RemoteModel

Presence = Literal["unloaded", "waiting", "loading", "loaded"]  # one that waits needs another's room


class ModelState(msgspec.Struct, frozen=True):
    choice: Choice
    presence: Presence = "unloaded"
    model: RemoteModel | None = None  # kept when it is unloaded, for its tokenizer
    progress: Progress | None = None
    error: str | None = None


class State(msgspec.Struct, frozen=True):
    """Replaced whole at each change, so that any thread may read it. All but the last two are the current model's."""

    phase: Literal["none", "loading", "ready"] = "none"  # one that is ready may be unloaded until its next request
    choice: Choice | None = None  # what is wanted
    working: Choice | None = None  # the last that loaded
    model: RemoteModel | None = None  # `working`, unless that has had to stop; it stays while another is checked
    progress: Progress | None = None
    error: str | None = None
    engine: Status | None = None  # summed over those that are loaded
    models: dict[str, ModelState] = {}  # each that has been asked for in this run
