"""Which replica a request goes to."""

from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

from cachetools import LRUCache

from fireside.engine.kv_cache.pages import digest, page_key
from fireside.engine_api.messages import API_PREFIX, GenerationRequest
from fireside.kernels.paging import PAGE_TOKENS

Target = TypeVar("Target", bound=Hashable)

REMEMBERED_PAGES = 2**17  # of prompts that name no conversation; about 25 MB
LONGER_QUEUE = 2  # the extra open requests that such a prompt accepts in order to find its pages


class Router(Generic[Target]):
    """A conversation stays where its cache is. The library and the API name none, so their prompts tell."""

    def __init__(self) -> None:
        self._by_conversation: dict[str, Target] = {}
        self._pages: LRUCache[bytes, Target] = LRUCache(REMEMBERED_PAGES)
        self._round_robin = 0

    def choose(self, request: GenerationRequest, open_requests: Mapping[Target, int]) -> Target:
        """`open_requests` lists the replicas that are alive."""
        if _is_conversation(request.owner):
            if self._by_conversation.get(request.owner) not in open_requests:
                self._by_conversation[request.owner] = self._least_busy(open_requests)
            return self._by_conversation[request.owner]

        keys = _page_keys(request)
        most = min(open_requests.values()) + LONGER_QUEUE
        cached_on = (self._pages[key] for key in reversed(keys) if key in self._pages)
        target = next((each for each in cached_on if open_requests.get(each, most + 1) <= most), None)
        target = self._least_busy(open_requests) if target is None else target
        self._pages.update(dict.fromkeys(keys, target))
        return target

    def forget(self, owner: str, alive: list[Target]) -> list[Target]:
        """Returns the replicas that may hold its pages."""
        home = self._by_conversation.pop(owner, None)
        return [target for target in alive if target == home or not _is_conversation(owner)]

    def _least_busy(self, open_requests: Mapping[Target, int]) -> Target:
        """Equals take turns, so that a quiet server still fills every cache."""
        fewest = min(open_requests.values())
        equals = [target for target, count in open_requests.items() if count == fewest]
        self._round_robin += 1
        return equals[(self._round_robin - 1) % len(equals)]


def _is_conversation(owner: str) -> bool:
    return bool(owner) and not owner.startswith(API_PREFIX)


def _page_keys(request: GenerationRequest) -> list[bytes]:
    keys = [digest(f"{request.sampling.adapter} {request.cache_salt}")]
    for end in range(PAGE_TOKENS, len(request.prompt) + 1, PAGE_TOKENS):
        keys.append(page_key(keys[-1], request.prompt[end - PAGE_TOKENS : end]))
    return keys[1:]
