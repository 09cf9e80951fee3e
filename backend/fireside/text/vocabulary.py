"""What every kind of tokenizer file is read into."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import msgspec

# Where a SentencePiece tokenizer puts a space before text that has none: nowhere, at the start of the "first" stretch
# of text, or of "every" stretch between added tokens. "forced" is "every", even before text that has a space.
SpacePrefix = Literal["never", "first", "every", "forced"]

# These end a turn in every model that has them, though many configs do not list them.
TURN_ENDS = (
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>"),
    *("<turn|>", "<|tool_response>", "<|return|>", "<|call|>"),  # Gemma 4's and Harmony's
)


class AddedToken(msgspec.Struct, frozen=True):
    """A token that is found by its spelling, before the text around it is encoded."""

    content: str
    id: int = -1
    special: bool = False  # a control token: it is never shown, and a message cannot spell it
    lstrip: bool = False  # swallows the whitespace before it
    rstrip: bool = False
    single_word: bool = False


@dataclass
class Vocabulary:
    pieces: list[bytes]  # what each id spells
    encode: Callable[[str], list[int]]  # adds no BOS and no space, and does not look for added tokens
    added: dict[str, AddedToken]  # by spelling
    space_prefix: SpacePrefix = "never"
    unknown_id: int | None = None
    bos_id: int | None = None
    wants_bos: bool = False
    eos_id: int | None = None
    other_end_ids: frozenset[int] = frozenset()
    pad_id: int | None = None
