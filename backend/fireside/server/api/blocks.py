"""A reply as a list of blocks that open, grow and close in turn, as Anthropic's API and the Responses API give it."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

from fireside.server.api.openai.chat_turn import ChatTurn
from fireside.server.api.responder import Adapter
from fireside.text.output_parser import Delta, ReasoningDelta, ToolCallDelta
from fireside.text.pipeline import Output

BlockKind = Literal["reasoning", "text", "call"]


@dataclass
class Block:
    kind: BlockKind
    index: int
    name: str = ""  # a call's
    text: str = ""  # for a call, its arguments


class BlockAdapter(Adapter):
    def __init__(self, turn: ChatTurn) -> None:
        self.prompts, self.sampling, self._turn = [turn.prompt], turn.sampling, turn
        self._blocks: list[Block] = []
        self._held = ""  # whitespace, which makes no block if calls follow it

    def add(self, delta: Delta, output: Output) -> bytes:
        if isinstance(delta, ToolCallDelta):
            return b"".join(self._extend("call", arguments, name) for _, name, arguments in delta.fragments)
        if isinstance(delta, ReasoningDelta):
            return self._extend("reasoning", delta.text)
        text = self._held + self._turn.more_answer(delta, output)
        self._held = "" if text.strip() or self._is_in("text") else text
        return b"" if self._held else self._extend("text", text)

    def finish(self, choice: int, output: Output) -> bytes:
        self._turn.remember(output)
        events = b"" if output.calls else self._extend("text", self._held)
        is_cut = output.finish_reason in ("length", "context")
        return events + (self._close(self._blocks[-1], is_cut) if self._blocks else b"")

    @abstractmethod
    def _open(self, block: Block) -> bytes: ...

    @abstractmethod
    def _grow(self, block: Block, text: str) -> bytes: ...

    @abstractmethod
    def _close(self, block: Block, is_cut: bool) -> bytes: ...

    def _extend(self, kind: BlockKind, text: str, name: str | None = None) -> bytes:
        events = b""
        if name or (text and not self._is_in(kind)):
            events = self._close(self._blocks[-1], False) if self._blocks else b""
            self._blocks.append(Block(kind, len(self._blocks), name or ""))
            events += self._open(self._blocks[-1])
        if text:
            self._blocks[-1].text += text
            events += self._grow(self._blocks[-1], text)
        return events

    def _is_in(self, kind: BlockKind) -> bool:
        return bool(self._blocks) and self._blocks[-1].kind == kind
