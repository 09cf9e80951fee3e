"""Vocabularies from a `tokenizer.json`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import tokenizers

from fireside.text.bpe import plain_encoder
from fireside.text.files import damaged, read_json
from fireside.text.pieces import byte_level_bytes, sentencepiece_bytes
from fireside.text.vocabulary import AddedToken, SpacePrefix, Vocabulary

Step = dict[str, Any]

METASPACE_PREFIXES: dict[str, SpacePrefix] = {"never": "never", "first": "first", "always": "every"}


class _File(msgspec.Struct):
    """The parts that are used. Truncation and padding, which some files switch on, are left out."""

    model: msgspec.Raw
    added_tokens: list[AddedToken] = []
    normalizer: Step | None = None
    pre_tokenizer: Step | None = None
    post_processor: Step | None = None
    decoder: Step | None = None


def read_tokenizer_json(path: Path) -> Vocabulary:
    file = read_json(path, _File)
    try:
        space_prefix = _take_space_prefix(file)
        bos_id = _bos_id(file.post_processor)
        byte_level = any(step["type"] == "ByteLevel" for step in (*_steps(file.pre_tokenizer), *_steps(file.decoder)))
        plain = {"model": file.model, "normalizer": file.normalizer, "pre_tokenizer": file.pre_tokenizer}
        encoder = tokenizers.Tokenizer.from_buffer(msgspec.json.encode(plain))
    except Exception as error:  # tokenizers raises nothing narrower
        raise damaged(path, error) from None

    ids = encoder.get_vocab()
    if not ids or max(ids.values()) > 2 * len(ids) + 2**16:
        raise damaged(path, "its vocabulary is empty or misnumbered")
    spell = byte_level_bytes if byte_level else sentencepiece_bytes
    pieces = [b""] * (max(ids.values()) + 1)
    for piece, token_id in ids.items():
        pieces[token_id] = spell(piece)
    return Vocabulary(
        pieces=pieces,
        encode=plain_encoder(encoder),
        added={token.content: token for token in file.added_tokens},
        space_prefix=space_prefix,
        unknown_id=ids.get(getattr(encoder.model, "unk_token", None) or "<unk>"),
        bos_id=bos_id,
        wants_bos=bos_id is not None,
    )


def _steps(step: Step | None) -> Iterator[Step]:
    """The steps of one stage, with sequences flattened."""
    if step is not None and step["type"] == "Sequence":
        for inner in next(value for value in step.values() if isinstance(value, list)):
            yield from _steps(inner)
    elif step is not None:
        yield step


def _take_space_prefix(file: _File) -> SpacePrefix:
    """Take the leading space out of the file's pipeline, so that text can also be encoded from mid-sentence."""
    prefix: SpacePrefix = "never"
    for step in _steps(file.normalizer):
        if step["type"] == "Prepend" and step["prepend"] == "▁":
            prefix, step["prepend"] = "forced", ""
    for step in _steps(file.pre_tokenizer):
        if step["type"] == "Metaspace":
            scheme = step.get("prepend_scheme", "always") if step.pop("add_prefix_space", True) else "never"
            prefix, step["prepend_scheme"] = METASPACE_PREFIXES[scheme], "never"
    return prefix


def _bos_id(post_processor: Step | None) -> int | None:
    for step in _steps(post_processor):
        if step["type"] == "TemplateProcessing" and (first := step["single"][0].get("SpecialToken")):
            return int(step["special_tokens"][first["id"]]["ids"][0])
    return None
