"""Builds BPE encoders for files that hold a vocabulary and merges, but no whole tokenizer."""

from collections.abc import Callable
from typing import NamedTuple

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

Encode = Callable[[str], list[int]]


class PreTokenizer(NamedTuple):
    """How byte-level BPE cuts text into words before it merges."""

    patterns: tuple[str, ...]  # applied one after the other
    ignore_merges: bool = False  # a word that is in the vocabulary is taken without merging
    nfc: bool = False  # text is first normalised
    wants_bos: bool = False  # for a file that does not say


_LEAD = r"[^\r\n\p{L}\p{N}]?"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORD = f"(?:{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_QWEN2 = f"{_CONTRACTION}|{_LEAD}" + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
_QWEN35 = f"{_CONTRACTION}|{_LEAD}" + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + _SPACES
_LLAMA3 = _QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
_TEKKEN = _CASED_WORD + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES
_GPT4O = _CASED_WORD + _CONTRACTION + r"?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES

# By the names that GGUF files give them.
PRE_TOKENIZERS = {
    name: pre_tokenizer
    for names, pre_tokenizer in {
        ("default", "gpt-2", "olmo"): PreTokenizer((_GPT2,)),
        ("smollm", "starcoder", "refact", "command-r"): PreTokenizer((r"\p{N}", _GPT2)),
        ("llama-bpe", "llama3", "llama-v3", "lfm2"): PreTokenizer((_LLAMA3,), ignore_merges=True, wants_bos=True),
        ("smaug-bpe",): PreTokenizer((_LLAMA3,), ignore_merges=True),  # also SmolLM3's
        ("dbrx",): PreTokenizer((_LLAMA3,)),
        ("qwen2", "deepseek-r1-qwen"): PreTokenizer((_QWEN2,), nfc=True),
        ("qwen35",): PreTokenizer((_QWEN35,)),  # as in llama.cpp, though its tokenizer.json normalises
        ("tekken", "pixtral"): PreTokenizer((_TEKKEN,), ignore_merges=True, wants_bos=True),
        ("gpt-4o",): PreTokenizer((_GPT4O,), ignore_merges=True),
        ("deepseek-coder",): PreTokenizer((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\ud7ff]+", r"\p{N}")),
    }.items()
    for name in names
}


def byte_level_encoder(ids: dict[str, int], merges: list[tuple[str, str]], pre_tokenizer: PreTokenizer) -> Encode:
    encoder = tokenizers.Tokenizer(models.BPE(ids, merges, ignore_merges=pre_tokenizer.ignore_merges))
    if pre_tokenizer.nfc:
        encoder.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated") for pattern in pre_tokenizer.patterns]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    encoder.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
    return plain_encoder(encoder)


def byte_fallback_encoder(ids: dict[str, int], merges: list[tuple[str, str]]) -> Encode:
    """SentencePiece's spelling, with merges in place of its scores."""
    encoder = tokenizers.Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    encoder.normalizer = normalizers.Replace(" ", "▁")
    return plain_encoder(encoder)


def plain_encoder(encoder: tokenizers.Tokenizer) -> Encode:
    # Its cache of words saves little, and each thread of the server would grow one of its own, of 2 MB.
    if resize_cache := getattr(encoder.model, "_resize_cache", None):
        resize_cache(0)
    # The batch call lets other threads run meanwhile, and its fast form skips the offsets.
    return lambda text: encoder.encode_batch_fast([text], add_special_tokens=False)[0].ids
