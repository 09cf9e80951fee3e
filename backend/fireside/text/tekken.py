"""Vocabularies from Mistral's `tekken.json`, which lists tokens by rank, as tiktoken does."""

from pathlib import Path

import msgspec

from fireside.text.bpe import PreTokenizer, byte_level_encoder
from fireside.text.files import damaged, read_json
from fireside.text.pieces import byte_level_spelling
from fireside.text.vocabulary import AddedToken, Vocabulary

# Files from before version 7 do not list their control tokens.
_UNLISTED = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] "
    "[IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)
_MAX_CONTROL_TOKENS = 2**16


class _Config(msgspec.Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int


class _Token(msgspec.Struct):
    token_bytes: bytes


class _ControlToken(msgspec.Struct):
    rank: int
    token_str: str


class _File(msgspec.Struct):
    config: _Config
    vocab: list[_Token]
    special_tokens: list[_ControlToken] | None = None


def read_tekken(path: Path) -> Vocabulary:
    file = read_json(path, _File)
    first = file.config.default_num_special_tokens
    listed = [(token.rank, token.token_str) for token in file.special_tokens or ()] or enumerate(_UNLISTED.split())
    added = {text: AddedToken(text, rank, special=True) for rank, text in listed}
    if not max(token.id for token in added.values()) < first <= _MAX_CONTROL_TOKENS:
        raise damaged(path, "its control tokens are misnumbered")
    pieces = [token.token_bytes for token in file.vocab[: file.config.default_vocab_size - first]]
    ids = {byte_level_spelling(piece): token_id for token_id, piece in enumerate(pieces, first)}
    halves = ((text[:cut], text[cut:]) for text in ids for cut in range(1, len(text)))
    merges = [(left, right) for left, right in halves if left in ids and right in ids]
    try:
        encode = byte_level_encoder(ids, merges, PreTokenizer((file.config.pattern,), ignore_merges=True))
    except Exception as error:  # tokenizers raises nothing narrower
        raise damaged(path, error) from None
    return Vocabulary([b""] * first + pieces, encode, added, unknown_id=0, bos_id=1, wants_bos=True, eos_id=2)
