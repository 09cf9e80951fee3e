"""The pipeline's events as a response's items and events."""

import secrets
import time
from collections.abc import Callable, Sequence
from itertools import count

from fireside.server.api.blocks import Block, BlockAdapter
from fireside.server.api.errors import ApiError
from fireside.server.api.openai.answers import CompletionDetails
from fireside.server.api.openai.chat_turn import ChatTurn
from fireside.server.api.responder import server_event
from fireside.server.api.responses.answers import (
    CallItem,
    IncompleteDetails,
    InputDetails,
    ItemStatus,
    MessageItem,
    ModelResponse,
    OutputItem,
    OutputText,
    ReasoningItem,
    ReasoningText,
    ResponseError,
    ResponseUsage,
)
from fireside.server.api.responses.history import item_id
from fireside.server.api.responses.requests import ResponseRequest
from fireside.text.pipeline import Output

_EVENTS = {"text": "output_text", "reasoning": "reasoning_text", "call": "function_call_arguments"}


class ResponseAdapter(BlockAdapter):
    def __init__(self, request: ResponseRequest, turn: ChatTurn, on_done: Callable[[ModelResponse], None]) -> None:
        super().__init__(turn)
        self._on_done, self._sequence = on_done, count()
        repeated = set(ModelResponse.__struct_fields__) & set(request.__struct_fields__) - {"model"}
        self._response = ModelResponse(
            id=f"resp_{secrets.token_hex(12)}",
            created_at=int(time.time()),
            model=turn.model.info.name,
            temperature=self.sampling.temperature,
            top_p=self.sampling.top_p,
            **{name: getattr(request, name) for name in repeated},
        )

    def begin(self) -> bytes:
        return b"".join(self._event(f"response.{name}", response=self._response) for name in ("created", "in_progress"))

    def finish(self, choice: int, output: Output) -> bytes:
        events, response = super().finish(choice, output), self._response
        is_cut = output.finish_reason in ("length", "context")
        response.status = "incomplete" if is_cut else "completed"
        response.incomplete_details = IncompleteDetails() if is_cut else None
        read, written = output.usage.prompt_tokens, output.usage.reply_tokens
        details = InputDetails(output.usage.cached_tokens), CompletionDetails(output.reasoning_tokens)
        response.usage = ResponseUsage(read, written, read + written, *details)
        self._on_done(response)
        return events

    def end(self, outputs: Sequence[Output]) -> bytes:
        return self._event(f"response.{self._response.status}", response=self._response)

    def fail(self, error: ApiError) -> bytes:
        """The official clients raise only for an event with a field `error`."""
        response, problem = self._response, error.body.error
        response.status = "failed"
        response.error = ResponseError(problem.message, "server_error" if error.status >= 500 else "invalid_prompt")
        event = self._event("error", code=problem.code, message=problem.message, param=problem.param, error=problem)
        return event + self._event("response.failed", response=response)

    def whole(self, outputs: Sequence[Output]) -> ModelResponse:
        return self._response

    def _open(self, block: Block) -> bytes:
        item = self._item(block, "in_progress")
        added = self._event("response.output_item.added", output_index=block.index, item=item)
        return added + self._part_event(block, "added")

    def _grow(self, block: Block, text: str) -> bytes:
        return self._text_event(block, "delta", delta=text)

    def _close(self, block: Block, is_cut: bool) -> bytes:
        self._response.output.append(item := self._item(block, "incomplete" if is_cut else "completed"))
        whole = {"name": block.name, "arguments": block.text} if block.kind == "call" else {"text": block.text}
        events = self._text_event(block, "done", **whole) + self._part_event(block, "done")
        return events + self._event("response.output_item.done", output_index=block.index, item=item)

    def _item(self, block: Block, status: ItemStatus) -> OutputItem:
        id, has_part = self._item_id(block), status != "in_progress"
        if block.kind == "call":
            return CallItem(id, status, id.replace("fc_", "call_"), block.name, block.text)
        if block.kind == "reasoning":
            return ReasoningItem(id, status, [ReasoningText(block.text)] * has_part)
        return MessageItem(id, status, [OutputText(block.text)] * has_part)

    def _item_id(self, block: Block) -> str:
        return item_id({"text": "msg", "reasoning": "rs", "call": "fc"}[block.kind], self._response.id, block.index)

    def _part_event(self, block: Block, stage: str) -> bytes:
        if block.kind == "call":
            return b""
        part = (OutputText if block.kind == "text" else ReasoningText)(block.text)
        return self._block_event(block, f"response.content_part.{stage}", part=part)

    def _text_event(self, block: Block, stage: str, **fields: object) -> bytes:
        fields |= {"logprobs": []} if block.kind == "text" else {}
        return self._block_event(block, f"response.{_EVENTS[block.kind]}.{stage}", **fields)

    def _block_event(self, block: Block, kind: str, **fields: object) -> bytes:
        fields |= {} if block.kind == "call" else {"content_index": 0}
        return self._event(kind, item_id=self._item_id(block), output_index=block.index, **fields)

    def _event(self, kind: str, **fields: object) -> bytes:
        return server_event({"type": kind, "sequence_number": next(self._sequence), **fields}, kind)
