"""The vocabulary and chat template inside a GGUF file."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from fireside.checkpoints.gguf_header import read_header
from fireside.errors import ModelError
from fireside.text.files import damaged
from fireside.text.pieces import byte_level_bytes
from fireside.text.sentencepiece_model import CONTROL, NORMAL, UNKNOWN, UNUSED, USER_DEFINED, build_sentencepiece
from fireside.text.tokenizer_json import plain_encoder
from fireside.text.vocabulary import TURN_ENDS, AddedToken, Vocabulary

# A file names one end token of each sort, so the rest of those that its folder would list go by their spelling.
TEXT_ENDS = ("<|endoftext|>", "<|end_of_text|>")
USE_ORIGINAL = "Use the model's safetensors version, which brings its own tokenizer."


class PreTokenizer(NamedTuple):
    """How byte-level BPE cuts text into words before it merges. A file holds only the name of its way."""

    patterns: tuple[str, ...]  # applied one after the other
    ignore_merges: bool = False  # a word that is in the vocabulary is taken without merging
    nfc: bool = False  # text is first normalised to NFC
    wants_bos: bool = False  # for a file that does not say


_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_QWEN2 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|" + _LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
_LLAMA3 = _QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
_TEKKEN = f"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|" + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES

PRE_TOKENIZERS = {
    name: pre_tokenizer
    for names, pre_tokenizer in {
        ("default", "gpt-2", "olmo"): PreTokenizer((_GPT2,)),
        ("smollm", "starcoder", "refact", "command-r"): PreTokenizer((r"\p{N}", _GPT2)),
        ("llama-bpe", "llama3", "llama-v3"): PreTokenizer((_LLAMA3,), ignore_merges=True, wants_bos=True),
        ("dbrx", "smaug-bpe"): PreTokenizer((_LLAMA3,)),
        ("qwen2", "deepseek-r1-qwen"): PreTokenizer((_QWEN2,), nfc=True),
        ("tekken",): PreTokenizer((_TEKKEN,), ignore_merges=True, wants_bos=True),
        ("deepseek-coder",): PreTokenizer((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\ud7ff]+", r"\p{N}")),
    }.items()
    for name in names
}


class _Keys(msgspec.Struct, rename=lambda name: f"tokenizer.ggml.{name}"):
    model: str
    tokens: list[str]
    pre: str | None = None
    token_type: list[int] = []
    scores: list[float] = []
    merges: list[str] = []
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    eot_token_id: int | None = None
    eom_token_id: int | None = None
    unknown_token_id: int | None = None
    padding_token_id: int | None = None
    add_bos_token: bool | None = None
    add_space_prefix: bool = True


def read_gguf_template(path: Path) -> str | None:
    template = read_header(path).metadata.get("tokenizer.chat_template")
    return template if isinstance(template, str) and template.strip() else None


def read_gguf_vocabulary(path: Path) -> Vocabulary:
    metadata = read_header(path).metadata
    model = metadata.get("tokenizer.ggml.model")
    if model not in ("llama", "gpt2"):
        found = f"a {model!r:.40} tokenizer, not SentencePiece or byte-level BPE" if model else "no tokenizer"
        raise ModelError(f"{path} has {found}. {USE_ORIGINAL}")
    try:
        keys = msgspec.convert(metadata, _Keys)
        kinds = _kinds(keys)
        vocabulary = _sentencepiece(keys, kinds) if model == "llama" else _byte_level(keys, path)
    except ModelError:
        raise
    except Exception as error:  # tokenizers raises nothing narrower
        raise damaged(path, f"its tokenizer is malformed: {error}") from None

    # The one flag of an added token that a family needs and the format has no place for.
    rstrip = model == "llama" and metadata.get("general.architecture") == "phi3"
    vocabulary.added = {
        text: AddedToken(text, token_id, special=kind != USER_DEFINED, rstrip=rstrip and _is_phi3_marker(text))
        for token_id, (text, kind) in enumerate(zip(keys.tokens, kinds, strict=True))
        if text and kind in (UNKNOWN, CONTROL, USER_DEFINED)
    }
    vocabulary.pieces = [b"" if kind == UNUSED else piece for piece, kind in zip(vocabulary.pieces, kinds, strict=True)]
    _name_tokens(vocabulary, keys)
    return vocabulary


def _kinds(keys: _Keys) -> list[int]:
    """Each token's kind. Older converters left markers as ordinary tokens."""
    named = {keys.bos_token_id, keys.eos_token_id, keys.eot_token_id, keys.eom_token_id}
    markers = {*TURN_ENDS, *TEXT_ENDS, "<|im_start|>", "<start_of_turn>"}
    declared = zip(keys.tokens, keys.token_type or [NORMAL] * len(keys.tokens), strict=True)
    return [CONTROL if token_id in named or text in markers else kind for token_id, (text, kind) in enumerate(declared)]


def _sentencepiece(keys: _Keys, kinds: list[int]) -> Vocabulary:
    """SentencePiece insists on one unknown token, and on pieces that are distinct and not empty."""
    unknown = keys.tokens.index("<unk>") if "<unk>" in keys.tokens else keys.unknown_token_id or 0
    pieces, seen = [], {""}
    for token_id, (text, kind) in enumerate(zip(keys.tokens, kinds, strict=True)):
        if text in seen or "\0" in text:
            text, kind = f"<unusable {token_id}>", UNUSED
        seen.add(text)
        kind = UNKNOWN if token_id == unknown else CONTROL if kind == UNKNOWN else kind
        pieces.append((text, keys.scores[token_id] if keys.scores else 0.0, kind))
    vocabulary = build_sentencepiece(pieces)
    vocabulary.space_prefix = "forced" if keys.add_space_prefix else "never"
    return vocabulary


def _byte_level(keys: _Keys, path: Path) -> Vocabulary:
    # Llama 3 files from before there was a name for it are known by their markers.
    name = keys.pre or ("llama-bpe" if "<|begin_of_text|>" in keys.tokens else "default")
    if name not in PRE_TOKENIZERS:
        raise ModelError(f"{path} splits text in a way that Fireside does not know ({name!r:.40}). {USE_ORIGINAL}")
    pre_tokenizer = PRE_TOKENIZERS[name]
    ids = {text: token_id for token_id, text in enumerate(keys.tokens)}
    merges = [(merge[: (space := merge.index(" ", 1))], merge[space + 1 :]) for merge in keys.merges]
    encoder = tokenizers.Tokenizer(models.BPE(ids, merges, ignore_merges=pre_tokenizer.ignore_merges))
    if pre_tokenizer.nfc:
        encoder.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated") for pattern in pre_tokenizer.patterns]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    encoder.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
    pieces = list(map(byte_level_bytes, keys.tokens))
    return Vocabulary(
        pieces, plain_encoder(encoder), {}, unknown_id=keys.unknown_token_id, wants_bos=pre_tokenizer.wants_bos
    )


def _name_tokens(vocabulary: Vocabulary, keys: _Keys) -> None:
    vocabulary.bos_id = vocabulary.bos_id if keys.bos_token_id is None else keys.bos_token_id
    vocabulary.eos_id = vocabulary.eos_id if keys.eos_token_id is None else keys.eos_token_id
    vocabulary.pad_id = keys.padding_token_id
    if keys.add_bos_token is not None:
        vocabulary.wants_bos = keys.add_bos_token
    spelled = (vocabulary.added[text].id for text in TEXT_ENDS if text in vocabulary.added)
    ends = (keys.eot_token_id, keys.eom_token_id, *spelled)
    vocabulary.other_end_ids = frozenset(end for end in ends if end is not None)


def _is_phi3_marker(text: str) -> bool:
    return text == "</s>" or (text.startswith("<|") and text != "<|endoftext|>")
