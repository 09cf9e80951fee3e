"""A prompt as the pipeline takes it."""

from dataclasses import dataclass

from fireside.engine_api.messages import Reasoning
from fireside.text.output_parser import OutputSyntax


@dataclass(frozen=True)
class RenderedPrompt:
    """Token ids, and what their format says about the reply. A raw prompt has only the ids."""

    token_ids: list[int]
    stop: tuple[str, ...] = ()
    grammar: str | None = None
    restore_points: tuple[int, ...] = ()
    banned_tokens: tuple[int, ...] = ()
    reasoning: Reasoning | None = None
    syntax: OutputSyntax | None = None
