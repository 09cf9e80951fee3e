"""One prompt with its settings, and the results that its replies fill."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from fireside.llm.arguments import read_prompt, read_settings
from fireside.llm.protocol import Request
from fireside.llm.results import Result
from fireside.text.messages import Message
from fireside.text.openai_format import Choices
from fireside.validation import convert


class Question:
    def __init__(self, prompt: Any, given: Mapping[str, Any], n: int = 1) -> None:
        raw, messages = read_prompt(prompt)
        values, settings = read_settings(given)
        self._request = Request[Message](prompt=raw, messages=messages, settings=values, n=convert(n, Choices, "n"))
        self.has_grammar = bool(settings.constraints or settings.tools)  # which cannot be taken up in a new window
        prefix = settings.prefix
        self.results = [Result(prefix, _prefix=prefix, _schema=given.get("schema")) for _ in range(n)]

    def request(self, window_start: int | None = None, **settings: object) -> Request[Message]:
        """It goes on from what the reply has so far: its prefix, or all that fitted the last window."""
        request, so_far = self._request, self.results[0]
        begun = [so_far.message] if so_far.text or so_far.token_ids else []
        return replace(
            request,
            messages=request.messages + begun,
            continues=bool(begun),
            window_start=window_start,
            settings=request.settings | settings,
        )
