"""What the engine is asked and what it answers. These cross the process boundary, so no torch here."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Literal

import msgspec

from fireside.engine_api.settings import Sampling

# "context" means that the reply reached the end of the context and could go on in a shorter window.
FinishReason = Literal["stop", "length", "context", "cancelled"]

# Where a failure lies. A request that is "lost" died with its engine, and another engine could go on with it.
Fault = Literal["request", "engine", "lost"]

API_PREFIX = "api:"  # begins the `owner` of API calls, which belong to no conversation


class Priority(IntEnum):
    """Only the first priority that has work gets to run."""

    INTERACTIVE = 0
    BACKGROUND = 1  # such as a title: it reads the prefix cache, but leaves nothing in it
    PREFETCH = 2  # only prefills its prompt into the cache


class Reasoning(msgspec.Struct, frozen=True, kw_only=True):
    """How a reply marks its reasoning. Stop strings, banned phrases and the grammar apply only to what follows that."""

    end: tuple[int, ...]  # the tokens that close it
    start: tuple[int, ...] = ()  # those with which the reply may open it; none if the prompt has done so
    budget: int | None = None  # after this many tokens of the reply, the engine writes `end` itself
    before_end: tuple[int, ...] = ()  # what it then writes first, such as a line break


class PromptPicture(msgspec.Struct, frozen=True):
    """A `fireside.picture.Picture`, with its place in a prompt."""

    data: bytes
    digest: str
    width: int
    height: int
    runs: list[tuple[int, int]]  # the start and the end of each run of its tokens


class GenerationRequest(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    id: int  # chosen by the sender, unique among its open requests
    prompt: list[int]
    sampling: Sampling = Sampling()
    stop: tuple[str, ...] = ()  # the format's and the sampling's together; the engine looks at no others
    priority: Priority = Priority.INTERACTIVE
    grammar: str | None = None  # in llguidance's dialect of Lark; the reply ends when nothing more can follow
    reasoning: Reasoning | None = None
    prefill_only: bool = False  # the reply has no tokens
    prompt_logprobs: bool = False  # sent with PrefillProgress; such a request neither reads nor fills the prefix cache
    user: str = ""  # time is shared among users, not among requests
    from_api: bool = False  # it gives way to all that people ask for in the page
    cache_salt: str = ""  # only requests with the same salt share cached pages
    owner: str = ""  # of the pages that it uses, for `Engine.forget`: a conversation or an API key
    cache_ttl: float | None = None  # seconds for which its pages may stay on disk; with 0, none is written
    # Lengths of the prompt from which later requests may go on in another way: where its messages begin. Models
    # with recurrent state or sliding windows can resume only at these, and at the ends of the prompt and the reply.
    restore_points: tuple[int, ...] = ()
    pictures: tuple[PromptPicture, ...] = ()  # in the order of the prompt


class Waiting(msgspec.Struct, frozen=True, tag=True):
    """Sent whenever a request that has no room to run changes its position in the queue."""

    request: int
    position: int  # 1 is next, and 0 says that the wait is over


class TokenLogprobs(msgspec.Struct, frozen=True):
    """A token's log-probability under the model, before any sampling setting."""

    token_id: int
    logprob: float
    alternatives: list[tuple[int, float]]  # the likeliest tokens first


class PrefillProgress(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """Sent between the chunks of a long prompt."""

    request: int
    computed_tokens: int  # cached ones included
    prompt_tokens: int
    logprobs: list[TokenLogprobs] = []  # of the tokens that followed the latest rows; a preemption repeats some


class TokenDelta(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """More of a reply. Text lags the tokens while it may be half a character or a stop string."""

    request: int
    text: str
    token_ids: list[int]  # an end token is never among them
    logprobs: list[TokenLogprobs] = []


class Usage(msgspec.Struct, frozen=True):
    prompt_tokens: int
    cached_tokens: int  # of the prompt's, which needed no prefill
    reply_tokens: int
    first_token_seconds: float
    tokens_per_second: float  # after the first


class Finished(msgspec.Struct, frozen=True, tag=True):
    request: int
    reason: FinishReason
    usage: Usage
    stop_string: str | None = None  # the one that ended it
    end_logprobs: TokenLogprobs | None = None  # of the end token, if it wrote one and they were asked for


class Failed(msgspec.Struct, frozen=True, tag=True):
    request: int
    message: str
    fault: Fault = "request"


# Every request that `Engine.submit` accepts ends with exactly one Finished or Failed.
Event = Waiting | PrefillProgress | TokenDelta | Finished | Failed


class ReplicaStatus(msgspec.Struct, frozen=True, kw_only=True):
    state: Literal["ready", "starting"]
    machine: str | None
    running: int
    waiting: int
    generated_tokens: int
    restarts: int
    error: str | None  # why it is starting again


class Status(msgspec.Struct, frozen=True, tag=True):
    running: int
    waiting: int
    pool_tokens: int
    active_tokens: int  # held by running requests
    cached_tokens: int  # kept on the device for later
    host_cache_bytes: int
    disk_cache_bytes: int
    generated_tokens: int  # since the model was loaded, like the next two
    read_tokens: int
    reused_tokens: int
    replicas: tuple[ReplicaStatus, ...] = ()  # on a cluster, where the other fields are sums


def add_up(parts: Sequence[Status]) -> Status:
    sums = {name: sum(getattr(part, name) for part in parts) for name in Status.__struct_fields__[:-1]}
    return Status(**sums, replicas=tuple(replica for part in parts for replica in part.replicas))
