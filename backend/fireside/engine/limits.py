"""What a prompt must satisfy. No torch here, so that it can be checked far from the model."""

from fireside.errors import ContextLengthError, OptionError
from fireside.loader.info import ModelInfo


def check_tokens(tokens: list[int], most: int, info: ModelInfo) -> None:
    """Refuse what the kernels must never see."""
    if not tokens:
        raise OptionError("The prompt is empty, and this model has no start token. Give it some text.")
    if len(tokens) > most:
        raise ContextLengthError(
            f"The prompt has {len(tokens):,} tokens, but at most {most:,} fit in a context of {info.context:,}. "
            "Shorten it, or raise --context."
        )
    if min(tokens) < 0 or max(tokens) >= info.vocabulary:
        stray = min(tokens) if min(tokens) < 0 else max(tokens)
        raise OptionError(f"There is no token {stray}: this model's ids run from 0 to {info.vocabulary - 1}.")
