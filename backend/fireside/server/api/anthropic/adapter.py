"""The pipeline's events as a message's blocks and events."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct

from fireside.chat.transfer.decoding import parse_json
from fireside.server.api.blocks import Block, BlockAdapter
from fireside.server.api.errors import ApiError
from fireside.server.api.openai.chat_turn import ChatTurn
from fireside.server.api.responder import server_event
from fireside.server.errors import anthropic_refusal
from fireside.text.pipeline import Output

StopReason = Literal["end_turn", "stop_sequence", "tool_use", "max_tokens", "model_context_window_exceeded"]

_STOP_REASONS: dict[str, StopReason] = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "context": "model_context_window_exceeded",
}
_DELTAS = {  # the type of each, and its field
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


class TextBlock(Struct, tag="text"):
    text: str


class ThinkingBlock(Struct, tag="thinking"):
    thinking: str
    signature: str = ""


class ToolUseBlock(Struct, tag="tool_use"):
    id: str
    name: str
    input: dict[str, Any]


class MessageUsage(Struct):
    input_tokens: int  # apart from the cached ones
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0  # as billed


class OutputMessage(Struct, tag="message"):
    id: str
    model: str
    usage: MessageUsage
    content: list[TextBlock | ThinkingBlock | ToolUseBlock] = []
    stop_reason: StopReason | None = None
    stop_sequence: str | None = None
    role: Literal["assistant"] = "assistant"


class MessagesAdapter(BlockAdapter):
    def __init__(self, turn: ChatTurn) -> None:
        super().__init__(turn)
        self._id = secrets.token_hex(12)
        usage = MessageUsage(len(turn.prompt.token_ids))
        self._message = OutputMessage(f"msg_{self._id}", turn.model.info.name, usage)

    def begin(self) -> bytes:
        return _event("message_start", message=self._message)

    def finish(self, choice: int, output: Output) -> bytes:
        message, usage = self._message, output.usage
        message.usage = MessageUsage(usage.prompt_tokens - usage.cached_tokens, usage.reply_tokens, usage.cached_tokens)
        message.stop_reason = _STOP_REASONS[output.finish_reason]
        if output.stop_string in self.sampling.stop and not output.calls:  # as against the template's own
            message.stop_reason, message.stop_sequence = "stop_sequence", output.stop_string
        return super().finish(choice, output)

    def end(self, outputs: Sequence[Output]) -> bytes:
        delta = {"stop_reason": self._message.stop_reason, "stop_sequence": self._message.stop_sequence}
        return _event("message_delta", delta=delta, usage=self._message.usage) + _event("message_stop")

    def fail(self, error: ApiError) -> bytes:
        return server_event(anthropic_refusal(error.body, error.status), "error")

    def whole(self, outputs: Sequence[Output]) -> OutputMessage:
        return self._message

    def _open(self, block: Block) -> bytes:
        return _event("content_block_start", index=block.index, content_block=self._content(block))

    def _grow(self, block: Block, text: str) -> bytes:
        kind, field = _DELTAS[block.kind]
        return _event("content_block_delta", index=block.index, delta={"type": kind, field: text})

    def _close(self, block: Block, is_cut: bool) -> bytes:
        self._message.content.append(self._content(block))
        stop = _event("content_block_stop", index=block.index)
        if block.kind != "reasoning":
            return stop
        signature = {"type": "signature_delta", "signature": ""}  # as the protocol ends all thinking
        return _event("content_block_delta", index=block.index, delta=signature) + stop

    def _content(self, block: Block) -> TextBlock | ThinkingBlock | ToolUseBlock:
        if block.kind != "call":
            return TextBlock(block.text) if block.kind == "text" else ThinkingBlock(block.text)
        arguments = {}
        with suppress(ValueError):  # it has only begun, or was cut short
            arguments = parse_json(block.text)
        return ToolUseBlock(f"toolu_{self._id}_{block.index}", block.name, arguments)


def _event(kind: str, **fields: object) -> bytes:
    return server_event({"type": kind, **fields}, kind)
