"""What the library asks of a model and what it hears back, as plain data that can cross a network."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import asdict

from fireside.engine_api.messages import FinishReason, TokenLogprobs, Usage
from fireside.engine_api.settings import Sampling, Tokens
from fireside.errors import OptionError
from fireside.loader.info import ModelInfo
from fireside.picture import read_picture
from fireside.text.grammar import Schema
from fireside.text.messages import Message, ToolCall
from fireside.text.openai_format import MAX_TOOLS, Choices, FunctionTool, ToolChoice
from fireside.text.reasoning import Effort

if TYPE_CHECKING:
    import torch

CONSTRAINTS = "schema", "pattern", "choices", "grammar"
FOR_CHATS = "prefix", "tools", "tool_choice", "parallel_tool_calls", "reasoning_effort", "reasoning_budget"


class Settings(Sampling, frozen=True, kw_only=True):
    schema: Schema | None = None
    pattern: str | None = None
    choices: Annotated[list[str], Meta(min_length=1)] | None = None
    grammar: str | None = None
    prefix: str = ""
    tools: Annotated[list[FunctionTool], Meta(max_length=MAX_TOOLS)] = []
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Effort | None = None
    reasoning_budget: Tokens | None = None

    def __post_init__(self) -> None:
        if len(given := self.constraints) > 1:
            raise OptionError(f"{' and '.join(given)} both constrain the answer, so give one")

    @property
    def constraints(self) -> list[str]:
        return [name for name in CONSTRAINTS if getattr(self, name) is not None]


class PlainMessage(Message, frozen=True, omit_defaults=True):
    """As it is sent and saved."""

    token_ids: list[Tokens] = []
    pictures: list[bytes] = []  # type: ignore[assignment]

    @classmethod
    def of(cls, message: Message) -> "PlainMessage":
        fields = asdict(message)
        fields.update(token_ids=list(message.token_ids), pictures=[picture.read() for picture in message.pictures])
        return cls(**fields)

    def read(self) -> Message:
        fields, pictures = asdict(self), tuple(map(read_picture, self.pictures))
        fields.update(token_ids=tuple(self.token_ids), calls=tuple(self.calls), pictures=pictures)
        return Message(**fields)


AnyMessage = TypeVar("AnyMessage", Message, PlainMessage)


class Request(Struct, Generic[AnyMessage], frozen=True, kw_only=True):
    """For `n` replies to a raw prompt, or without one to the messages."""

    prompt: str | list[int] | None = None
    messages: list[AnyMessage] = []
    continues: bool = False  # the last message is how the reply begins
    window_start: Tokens | None = None  # a session's. With None, no message may be dropped
    settings: dict[str, Any] = {}  # the fields of `Settings` that replace the model's defaults
    n: Choices = 1


class Began(Struct, frozen=True, tag=True):
    model: str
    window_start: int
    max_tokens: int | None


class Piece(Struct, frozen=True, tag=True, omit_defaults=True):
    choice: int
    part: Literal["answer", "reasoning", "call"]
    text: str = ""
    token_ids: list[int] = []
    logprobs: list[TokenLogprobs] = []


class Ended(Struct, frozen=True, tag=True):
    choice: int
    reason: FinishReason | Literal["tool_calls"]
    usage: Usage
    reasoning_seconds: float
    calls: list[ToolCall]


Event = Began | Piece | Ended


class Replies(NamedTuple):
    """A request that is under way. It goes on whether or not its events are read."""

    events: Iterator[Event]  # raises whatever is wrong with the request
    cancel: Callable[[], object]  # from any thread; the events then come to an end


class Tokenizing(Protocol):
    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: Iterable[int]) -> str: ...


class Transport(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    @property
    def tokenizer(self) -> Tokenizing: ...

    def start(self, request: Request[Message]) -> Replies: ...

    def logits(self, token_ids: list[int], adapter: str | None) -> "torch.Tensor": ...

    def resize(self, context: int | None, prefill_chunk: int | None) -> None: ...

    def close(self) -> None: ...
