"""Prompts that no template touches: a text, token ids, or a list of either."""

from typing import Annotated

from msgspec import Meta

from fireside.engine_api.settings import Tokens
from fireside.server.api.errors import ApiError, too_long
from fireside.text.infill import infill_prompt
from fireside.text.openai_format import MAX_CHOICES
from fireside.text.prompt import RenderedPrompt
from fireside.worker.remote import RemoteModel

RawPrompts = str | Annotated[list[str | Tokens | list[Tokens]], Meta(min_length=1)]
RawPrompt = str | list[int]


def listed(given: RawPrompts, n: int) -> list[RawPrompt]:
    """Each is to have `n` replies."""
    if isinstance(given, str):
        return [given]
    ids = [item for item in given if isinstance(item, int)]
    prompts = [item for item in given if not isinstance(item, int)]
    if ids and prompts:
        raise ApiError("The prompt mixes token ids with whole prompts. Send one or the other.", "prompt")
    if len(prompts) * n > MAX_CHOICES:
        raise ApiError(f"A request may ask for {MAX_CHOICES} choices over all its prompts. Split it.", "prompt")
    return prompts or [ids]


def render_raw(prompt: RawPrompt, model: RemoteModel, rule: str | None, suffix: str = "") -> RenderedPrompt:
    """`rule` is what the reply must fit. With a `suffix`, the reply is what goes between the two."""
    tokenizer, info = model.tokenizer, model.info
    # Counted as plain text, a control token's spelling takes many tokens.
    if isinstance(prompt, str) and tokenizer.count(prompt + suffix, 16 * info.context) > 16 * info.context:
        raise too_long("prompt", info.context)
    if suffix:
        ids, stop = _infill(prompt, suffix, model)
    else:
        ids, stop = tokenizer.encode(prompt) if isinstance(prompt, str) else prompt, ()
    if len(ids) >= info.context:
        raise too_long("prompt", info.context, len(ids))
    if max(ids, default=0) >= info.vocabulary:
        raise ApiError(f"There is no token {max(ids)}: this model's ids end at {info.vocabulary - 1}.", "prompt")
    ids = ids or [min(tokenizer.end_ids, default=0)]  # what comes between documents in training
    # A client that writes the model's template itself goes back to the same places as a chat does.
    return RenderedPrompt(ids, stop, rule and f"start: {rule}", model.chat_format().message_ends(ids))


def _infill(prefix: RawPrompt, suffix: str, model: RemoteModel) -> tuple[list[int], tuple[str, ...]]:
    if not isinstance(prefix, str):
        raise ApiError("A suffix needs a prompt that is text, not token ids.", "suffix")
    if not (infill := infill_prompt(model.tokenizer, prefix, suffix)):
        message = "This model has no tokens for filling in the middle. Drop suffix, or load a code model."
        raise ApiError(message, "suffix", code="unsupported")
    return infill.token_ids, infill.stop
