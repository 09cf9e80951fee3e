"""SentencePiece vocabularies, from a `tokenizer.model` or from the pieces that a GGUF file lists."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

from fireside.text.files import damaged, read_bytes
from fireside.text.pieces import sentencepiece_bytes
from fireside.text.vocabulary import AddedToken, Vocabulary

ModelProto: Any = vars(sentencepiece_model_pb2)["ModelProto"]  # made at import, so a type checker cannot see it

# The kinds of piece, which GGUF numbers in the same way.
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)


def read_sentencepiece(path: Path) -> Vocabulary:
    try:
        return _vocabulary(ModelProto.FromString(read_bytes(path)))
    except (DecodeError, RuntimeError, ValueError):
        raise damaged(path, "it is not a whole SentencePiece model") from None


def build_sentencepiece(pieces: Iterable[tuple[str, float, int]]) -> Vocabulary:
    """From each piece's text, score and kind. Raises RuntimeError or ValueError if they make no model."""
    model = ModelProto()
    model.trainer_spec.model_type = model.trainer_spec.BPE
    for text, score, kind in pieces:
        model.pieces.add(piece=text, score=score, type=kind)
    model.trainer_spec.byte_fallback = any(piece.type == BYTE for piece in model.pieces)
    return _vocabulary(model)


def _vocabulary(model: Any) -> Vocabulary:
    # As in transformers, text is taken as it is. The leading space is left to `Tokenizer`, which knows where one goes.
    model.normalizer_spec.Clear()
    model.normalizer_spec.add_dummy_prefix = model.normalizer_spec.remove_extra_whitespaces = False
    processor = SentencePieceProcessor()
    processor.LoadFromSerializedProto(model.SerializeToString())
    return Vocabulary(
        pieces=[sentencepiece_bytes(piece.piece) for piece in model.pieces],
        encode=processor.encode,
        added={
            piece.piece: AddedToken(piece.piece, token_id, special=piece.type != USER_DEFINED)
            for token_id, piece in enumerate(model.pieces)
            if piece.type in (UNKNOWN, CONTROL, USER_DEFINED)
        },
        space_prefix="first",
        unknown_id=processor.unk_id(),
        bos_id=processor.bos_id() if processor.bos_id() >= 0 else None,
        wants_bos=True,
        eos_id=processor.eos_id() if processor.eos_id() >= 0 else None,
    )
