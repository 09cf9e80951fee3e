"""A prompt as the pipeline takes it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RenderedPrompt:
    """Token ids, and what their format says about the reply. A raw prompt has only the ids."""

    token_ids: list[int]
    stop: tuple[str, ...] = ()
    grammar: str | None = None
