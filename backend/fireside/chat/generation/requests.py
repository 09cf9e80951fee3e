"""One reply in the page or one API call, as the queue and the owner's Status know it. None of its text is kept."""

import secrets
import threading
import time
from collections.abc import Callable
from typing import Literal
from weakref import WeakMethod

import msgspec

from fireside.text.pipeline import Generation

PAGE = "page"  # in place of a route


class RequestRecord(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    person: str
    route: str
    key: str | None  # its name
    model: str | None
    state: Literal["waiting", "running", "ended"]
    began: float
    seconds: float
    replies: int  # that it asks for
    prompt_tokens: int
    cached_tokens: int  # known once it has ended
    reply_tokens: int
    tokens_per_second: float
    error: str | None  # a code, since a message may quote the request


class Request:
    """Its own thread fills it in. Any other may read it, and `cancel` or `abandon` it."""

    def __init__(
        self, person: str, route: str = PAGE, key: str | None = None, stop: Callable[[], None] | None = None
    ) -> None:
        """`stop` is a method that ends it in a gentler way than `abandon`."""
        self.id = secrets.token_urlsafe(9)
        self.person, self.route, self.key = person, route, key
        self.places = 1  # one for each of its replies
        self.model: str | None = None
        self.error: str | None = None
        self.is_cancelled = False
        self.abandoned = threading.Event()
        self.may_go_on = threading.Event()  # its turn has come, or it is abandoned
        # Weakly, or each ended reply would keep its prompt and tokens until a full garbage collection.
        self._stop = WeakMethod(stop or self.abandon)
        self._began = time.time()
        self._generations: list[Generation] = []

    @property
    def is_api(self) -> bool:
        return self.route != PAGE

    def follow(self, generation: Generation, model: str) -> None:
        self.model = model
        self._generations.append(generation)
        if self.abandoned.is_set():
            generation.abort()

    def cancel(self) -> None:
        self.is_cancelled = True
        if stop := self._stop():
            stop()

    def abandon(self) -> None:
        """Never blocks."""
        self.abandoned.set()
        self.may_go_on.set()
        for generation in self._generations:
            generation.abort()

    def record(self, *, has_ended: bool = False) -> RequestRecord:
        usages = [output.usage for generation in self._generations for output in generation.outputs]
        latest = self._generations[-1].outputs if self._generations else []
        return RequestRecord(
            id=self.id,
            person=self.person,
            route=self.route,
            key=self.key,
            model=self.model,
            state="ended" if has_ended else "running" if self._generations else "waiting",
            began=self._began,
            seconds=time.time() - self._began,
            replies=self.places,
            prompt_tokens=sum(usage.prompt_tokens for usage in usages),
            cached_tokens=sum(usage.cached_tokens for usage in usages),
            reply_tokens=sum(usage.reply_tokens for usage in usages),
            tokens_per_second=sum(output.usage.tokens_per_second for output in latest),
            error="cancelled" if self.is_cancelled else self.error,
        )
