"""Lines a reply's tokens up with its text, to show their probabilities and to branch from one."""

import codecs
import math
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from fireside.chat.records import Token
from fireside.errors import OptionError
from fireside.text.output_parser import Delta
from fireside.text.tokenizer import Tokenizer


class Alternative(msgspec.Struct, frozen=True):
    id: int | None
    text: str  # empty for a token that ends the reply
    probability: float | None


class ShownToken(Alternative, frozen=True):
    alternatives: list[Alternative]


def given(text: str) -> list[Token]:
    """Words that the model did not choose, as tokens."""
    return [Token(None, text.encode())] if text else []


def of_delta(delta: Delta, tokenizer: Tokenizer) -> list[Token]:
    spell = tokenizer.token_bytes
    if not delta.logprobs:
        return [Token(id, spell(id)) for id in delta.token_ids]
    return [
        Token(id, spell(id), logprob, tuple(Token(other, spell(other), its) for other, its in alternatives))
        for id, logprob, alternatives in map(msgspec.structs.astuple, delta.logprobs)
    ]


def aligned(tokens: Sequence[Token], content: str) -> list[tuple[Token, str]]:
    """Each token with its part of `content`. Those that ran on into a stop string are left out."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    pairs: list[tuple[Token, str]] = []
    position = whole = 0
    for token in tokens:
        text = decoder.decode(token.spelling)
        if not pairs and not content.startswith(text):
            text = text.removeprefix(" ")  # SentencePiece opens with a space that is not the reply's
        if not content.startswith(text, position):
            break
        pairs.append((token, text))
        if not decoder.getstate()[0]:
            whole = len(pairs)
        position += len(text)
    del pairs[whole:]  # tokens that end in half a character
    rest = content[sum(len(text) for _, text in pairs) :]
    return pairs + [(token, rest) for token in given(rest)]


def shown(tokens: Sequence[Token], content: str) -> list[ShownToken]:
    return [
        ShownToken(
            token.id,
            text,
            _probability(token),
            [Alternative(other.id, other.spelling.decode(), _probability(other)) for other in _choosable(token)],
        )
        for token, text in aligned(tokens, content)
    ]


def branch(tokens: Sequence[Token], content: str, index: int, id: int) -> tuple[list[Token], str]:
    """The tokens and text up to position `index`, with the alternative `id` there."""
    pairs = aligned(tokens, content)
    offered = _choosable(pairs[index][0]) if index < len(pairs) else []
    chosen = next((other for other in offered if other.id == id), None)
    if not chosen:
        raise OptionError(f"Token {id} is not among the alternatives at position {index} of that reply.")
    kept = [token for token, _ in pairs[:index]]
    text = "".join(text for _, text in pairs[:index]) + chosen.spelling.decode()
    return [*kept, replace(chosen, alternatives=pairs[index][0].alternatives)], text


def _choosable(token: Token) -> list[Token]:
    """Part of a character can be neither shown nor stored as text."""
    return [other for other in token.alternatives if other.spelling.decode(errors="ignore").encode() == other.spelling]


def _probability(token: Token) -> float | None:
    return None if token.logprob is None else round(math.exp(min(token.logprob, 0)), 6)
