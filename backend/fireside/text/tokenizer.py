"""Text to token ids and back, the same for every kind of tokenizer file."""

import bisect
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from fireside.checkpoints.files import is_gguf
from fireside.text.escaping import ESCAPE, Escaper, any_of, replace_surrogates
from fireside.text.files import folder_of
from fireside.text.folder import read_folder
from fireside.text.gguf_vocabulary import read_gguf_vocabulary
from fireside.text.pieces import sentencepiece_bytes
from fireside.text.vocabulary import TURN_ENDS, AddedToken, Vocabulary
from fireside.validation import as_text, as_token_ids

COUNTING_STEP = 2**14  # characters

# A piece of a prompt: text, which may hold escaped spellings, or ids to take as they are.
Part = str | Sequence[int]


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        added = vocabulary.added
        self._spellings = {token.id: token.content for token in added.values()}
        self._pieces = _pieces(vocabulary)
        self.size = len(self._pieces)
        self.bos_id = vocabulary.bos_id if vocabulary.bos_id in range(self.size) else None
        self.wants_bos = vocabulary.wants_bos and self.bos_id is not None
        end_ids = {vocabulary.eos_id, *vocabulary.other_end_ids, *(added[end].id for end in TURN_ENDS if end in added)}
        if {"<|channel|>", "<|return|>", "<|end|>"} <= added.keys():  # in Harmony it parts the messages of one reply
            end_ids.discard(added["<|end|>"].id)
        self.end_ids = frozenset(end for end in end_ids if end is not None and end in range(self.size))
        self.eos_id = min(self.end_ids, default=None) if vocabulary.eos_id is None else vocabulary.eos_id
        self._added_ids = frozenset(self._spellings.keys() - {vocabulary.unknown_id})
        self._added_pattern = re.compile(f"(?:{any_of(added)})(?!{ESCAPE})")

    def encode(self, text: str, *, add_bos: bool = True, control: bool = True) -> list[int]:
        """The ids of `text`, after exactly one BOS if `add_bos` is set and the model wants one.

        With `control` off, the spelling of a control token is encoded like any other text.
        """
        text = replace_surrogates(as_text(text, "What is encoded"))
        return self.encode_parts([text if control else self._escape_controls(text)], add_bos=add_bos)

    def encode_parts(self, parts: Iterable[Part], *, add_bos: bool = True) -> list[int]:
        ids: list[int] = []
        for part in parts:
            ids += self._encode_text(part, first=not ids) if isinstance(part, str) else part
        if not (add_bos and self.wants_bos):
            return ids
        assert self.bos_id is not None
        written = next((index for index, token_id in enumerate(ids) if token_id != self.bos_id), len(ids))
        return [self.bos_id, *ids[written:]]

    def count(self, text: str, limit: int) -> int:
        """About how many tokens `text` has. Counting ends once past `limit`, so a huge text costs little."""
        total = 0
        for start in range(0, len(text), COUNTING_STEP):
            total += len(self.encode(text[start : start + COUNTING_STEP], add_bos=False, control=False))
            if total > limit:
                break
        return total

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`, without control tokens or the space that SentencePiece puts first."""
        text = b"".join(map(self.token_bytes, as_token_ids(ids))).decode(errors="replace")
        return text if self.vocabulary.space_prefix == "never" else text.removeprefix(" ")

    def token_bytes(self, token_id: int) -> bytes:
        """What a token adds to the text: nothing for a control token or an id outside the vocabulary."""
        return self._pieces[token_id] if 0 <= token_id < self.size else b""

    def spelling(self, token_id: int | None) -> str:
        """How a raw prompt writes an added token, or "" for any other id."""
        return "" if token_id is None else self._spellings.get(token_id, "")

    def spelled(self, ids: Iterable[int]) -> bytes:
        """The text of `ids`, with control tokens spelled out."""
        return b"".join(self.spelled_each(ids))

    def spelled_each(self, ids: Iterable[int]) -> list[bytes]:
        return [self.token_bytes(token_id) or self.spelling(token_id).encode() for token_id in ids]

    def encode_marker(self, text: str) -> list[int]:
        """As a model writes it within a reply: with no space before it."""
        parts = (
            [part.id] if isinstance(part, AddedToken) else self.vocabulary.encode(part) for part in self.split(text)
        )
        return [token_id for ids in parts for token_id in ids]

    def completions(self, token_id: int) -> list[int]:
        """The tokens whose bytes start with this one's, itself included. A control token has none."""
        prefix = self.token_bytes(token_id)
        if not prefix:
            return []

        def head(other: int) -> bytes:
            return self._pieces[other][: len(prefix)]

        ids = self._ids_by_bytes
        return ids[bisect.bisect_left(ids, prefix, key=head) : bisect.bisect_right(ids, prefix, key=head)]

    def split(self, text: str) -> Iterator[str | AddedToken]:
        """The added tokens in `text`, and the stretches between them."""
        position = 0
        for match in self._added_pattern.finditer(text):
            token = self.vocabulary.added[match[0]]
            if match.start() < position or (token.single_word and _is_inside_word(match)):
                continue
            before = text[position : match.start()]
            if before := before.rstrip() if token.lstrip else before:
                yield before
            yield token
            position = match.end()
            while token.rstrip and text[position : position + 1].isspace():
                position += 1
        if position < len(text):
            yield text[position:]

    def _encode_text(self, text: str, first: bool) -> list[int]:
        """Text that is not `first` goes on from the ids before it, and so gets no leading space."""
        prefix = self.vocabulary.space_prefix
        ids: list[int] = []
        for stretch in self.split(text):
            if isinstance(stretch, AddedToken):
                ids.append(stretch.id)
                continue
            wants_space = prefix in ("every", "forced") if ids else first and prefix != "never"
            if wants_space and (prefix == "forced" or stretch[0] not in " ▁"):
                stretch = " " + stretch
            ids += self._encode_stretch(stretch)
        return ids

    def _encode_stretch(self, stretch: str) -> list[int]:
        if ESCAPE not in stretch:
            return self.vocabulary.encode(stretch)
        ids = self.vocabulary.encode(stretch.replace(ESCAPE, ""))
        if self._added_ids.isdisjoint(ids):
            return ids
        # This vocabulary reaches an added token by its ordinary rules too, so encode the two sides of each mark apart.
        return [token_id for side in stretch.split(ESCAPE) for token_id in self.vocabulary.encode(side)]

    @cached_property
    def _escape_controls(self) -> Escaper:
        return Escaper(token.content for token in self.vocabulary.added.values() if token.special)

    @cached_property
    def _ids_by_bytes(self) -> list[int]:
        return sorted(range(self.size), key=self._pieces.__getitem__)


def load_tokenizer(path: Path) -> Tokenizer:
    """The tokenizer of a model's folder or file."""
    return Tokenizer(read_gguf_vocabulary(path) if is_gguf(path) else read_folder(folder_of(path)))


def _pieces(vocabulary: Vocabulary) -> list[bytes]:
    size = max((token.id + 1 for token in vocabulary.added.values()), default=0)
    pieces = vocabulary.pieces + [b""] * (size - len(vocabulary.pieces))
    for token in vocabulary.added.values():
        if token.special:
            pieces[token.id] = b""
        elif pieces[token.id] != sentencepiece_bytes(token.content):
            pieces[token.id] = token.content.encode()
    return pieces


def _is_inside_word(match: re.Match[str]) -> bool:
    around = match.string[max(match.start() - 1, 0) : match.start()] + match.string[match.end() : match.end() + 1]
    return re.search(r"\w", around) is not None
