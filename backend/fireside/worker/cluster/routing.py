"""Which replica a request goes to."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

from fireside.engine.kv_cache.pages import page_key, root_key
from fireside.engine.messages import API_PREFIX, GenerationRequest
from fireside.kernels.paging import PAGE_TOKENS

Place = TypeVar("Place", bound=Hashable)

REMEMBERED_PAGES = 2**17  # of prompts that name no conversation; about 25 MB
LONGER_QUEUE = 2  # the extra open requests that such a prompt accepts in order to find its pages


class Router(Generic[Place]):
    """A conversation stays where its cache is. The library and the API name none, so their prompts tell."""

    def __init__(self) -> None:
        self._homes: dict[str, Place] = {}
        self._pages: OrderedDict[bytes, Place] = OrderedDict()
        self._newcomers = 0

    def choose(self, request: GenerationRequest, open_requests: Mapping[Place, int]) -> Place:
        """`open_requests` lists the places that are alive."""
        if _is_named(request.owner):
            if self._homes.get(request.owner) not in open_requests:
                self._homes[request.owner] = self._least_busy(open_requests)
            return self._homes[request.owner]

        keys = _page_keys(request)
        most = min(open_requests.values()) + LONGER_QUEUE
        holders = (self._pages[key] for key in reversed(keys) if key in self._pages)
        place = next((holder for holder in holders if open_requests.get(holder, most + 1) <= most), None)
        place = self._least_busy(open_requests) if place is None else place
        for key in keys:
            self._pages[key] = place
            self._pages.move_to_end(key)
        while len(self._pages) > REMEMBERED_PAGES:
            self._pages.popitem(last=False)
        return place

    def forget(self, conversation: str, alive: list[Place]) -> list[Place]:
        """Returns the places that may hold its pages."""
        home = self._homes.pop(conversation, None)
        return [place for place in alive if place == home or not _is_named(conversation)]

    def _least_busy(self, open_requests: Mapping[Place, int]) -> Place:
        """Equals take turns, so that a quiet server still fills every cache."""
        fewest = min(open_requests.values())
        equals = [place for place, count in open_requests.items() if count == fewest]
        self._newcomers += 1
        return equals[(self._newcomers - 1) % len(equals)]


def _is_named(conversation: str) -> bool:
    return bool(conversation) and not conversation.startswith(API_PREFIX)


def _page_keys(request: GenerationRequest) -> list[bytes]:
    keys = [root_key(str(request.sampling.adapter), request.cache_salt)]
    for end in range(PAGE_TOKENS, len(request.prompt) + 1, PAGE_TOKENS):
        keys.append(page_key(keys[-1], request.prompt[end - PAGE_TOKENS : end]))
    return keys[1:]
