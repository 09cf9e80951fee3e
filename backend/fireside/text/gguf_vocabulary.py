"""The vocabulary and chat template inside a GGUF file."""

from pathlib import Path

import msgspec

from fireside.checkpoints.gguf_header import read_header
from fireside.errors import ModelError
from fireside.text.bpe import PRE_TOKENIZERS, byte_fallback_encoder, byte_level_encoder
from fireside.text.files import damaged
from fireside.text.pieces import byte_level_bytes, sentencepiece_bytes
from fireside.text.sentencepiece_model import CONTROL, NORMAL, UNKNOWN, UNUSED, USER_DEFINED, build_sentencepiece
from fireside.text.vocabulary import TURN_ENDS, AddedToken, Vocabulary

# A file names one end token of each sort, so the rest of those that its folder would list go by their spelling.
TEXT_ENDS = ("<|endoftext|>", "<|end_of_text|>")
USE_ORIGINAL = "Use the model's safetensors version, which brings its own tokenizer."
# Converters mark these as text, so that llama.cpp prints them for its parsers. In a folder they are control tokens.
_GEMMA4_MARKERS = ("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", '<|"|>')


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
    if model not in ("llama", "gpt2", "gemma4"):
        found = f"a {model!r:.40} tokenizer, not SentencePiece or byte-level BPE" if model else "no tokenizer"
        raise ModelError(f"{path} has {found}. {USE_ORIGINAL}")
    try:
        keys = msgspec.convert(metadata, _Keys)
        kinds = _kinds(keys)
        vocabulary = _sentencepiece(keys, kinds) if model == "llama" else _bpe(keys, path)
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
    markers = {*TURN_ENDS, *TEXT_ENDS, "<|im_start|>", "<start_of_turn>", *_GEMMA4_MARKERS}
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


def _bpe(keys: _Keys, path: Path) -> Vocabulary:
    ids = {text: token_id for token_id, text in enumerate(keys.tokens)}
    merges = [(merge[: (space := merge.index(" ", 1))], merge[space + 1 :]) for merge in keys.merges]
    if keys.model == "gemma4":
        keys.add_bos_token = True  # the first files say otherwise, and the model fails without it
        pieces = list(map(sentencepiece_bytes, keys.tokens))
        return Vocabulary(pieces, byte_fallback_encoder(ids, merges), {}, unknown_id=keys.unknown_token_id)
    # Llama 3 files from before there was a name for it are known by their markers.
    name = keys.pre or ("llama-bpe" if "<|begin_of_text|>" in keys.tokens else "default")
    if name not in PRE_TOKENIZERS:
        raise ModelError(f"{path} splits text in a way that Fireside does not know ({name!r:.40}). {USE_ORIGINAL}")
    pieces, encode = list(map(byte_level_bytes, keys.tokens)), byte_level_encoder(ids, merges, PRE_TOKENIZERS[name])
    return Vocabulary(pieces, encode, {}, unknown_id=keys.unknown_token_id, wants_bos=PRE_TOKENIZERS[name].wants_bos)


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
