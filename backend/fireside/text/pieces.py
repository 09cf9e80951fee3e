"""The bytes that a vocabulary entry stands for, in the two ways that tokenizers write them."""

import re

_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")

# Byte-level BPE writes a printable byte as itself, and the others, in order, as the characters from U+0100 on.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_STAND_INS = {0x100 + index: byte for index, byte in enumerate(_UNPRINTABLE)}
_SPELLINGS = {byte: stand_in for stand_in, byte in _STAND_INS.items()}


def byte_level_spelling(piece: bytes) -> str:
    return piece.decode("latin-1").translate(_SPELLINGS)


def byte_level_bytes(piece: str) -> bytes:
    try:
        return piece.translate(_STAND_INS).encode("latin-1")
    except UnicodeEncodeError:  # an added token, which is written as it reads
        return piece.encode()


def sentencepiece_bytes(piece: str) -> bytes:
    if byte := _BYTE_PIECE.fullmatch(piece):
        return bytes.fromhex(byte[1])
    return piece.replace("▁", " ").encode()
