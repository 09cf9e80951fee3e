"""A model folder's vocabulary: its tokenizer file, amended by the settings that lie beside it."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from fireside.errors import ModelError
from fireside.text.files import damaged, read_optional_json
from fireside.text.sentencepiece_model import read_sentencepiece
from fireside.text.tekken import read_tekken
from fireside.text.tokenizer_json import read_tokenizer_json
from fireside.text.vocabulary import AddedToken, Vocabulary

MAX_ADDED_IDS = 2**20  # past the end of the vocabulary proper


class _TokenizerConfig(msgspec.Struct):
    """`tokenizer_config.json`. `special_tokens_map.json` has some of the same fields."""

    tokenizer_class: str | None = None
    added_tokens_decoder: dict[int, AddedToken] | None = None
    bos_token: str | AddedToken | None = None
    eos_token: str | AddedToken | None = None
    unk_token: str | AddedToken | None = None
    pad_token: str | AddedToken | None = None
    additional_special_tokens: list[str | AddedToken] | None = None
    extra_special_tokens: list[str | AddedToken] | dict[str, str | AddedToken] | None = None
    add_bos_token: bool | None = None
    add_prefix_space: bool | None = None
    legacy: bool | None = None


class _ModelConfig(msgspec.Struct):
    """`config.json` or `generation_config.json`."""

    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None
    text_config: "_ModelConfig | None" = None


def read_folder(folder: Path) -> Vocabulary:
    config = read_optional_json(folder / "tokenizer_config.json", _TokenizerConfig)
    if (folder / "tokenizer.json").exists():
        vocabulary = read_tokenizer_json(folder / "tokenizer.json")
        # transformers lets the settings of a Llama tokenizer overrule its file.
        if vocabulary.space_prefix != "never" and (config.tokenizer_class or "").startswith("Llama"):
            _set_space_prefix(vocabulary, config)
    elif (folder / "tekken.json").exists():
        vocabulary = read_tekken(folder / "tekken.json")
    elif (folder / "tokenizer.model").exists():
        vocabulary = read_sentencepiece(folder / "tokenizer.model")
        _set_space_prefix(vocabulary, config)
    else:
        names = "tokenizer.json, tekken.json or tokenizer.model"
        raise ModelError(f"{folder} has no {names}. Copy one in from the original model.")
    _add_tokens(vocabulary, folder, config)
    _name_tokens(vocabulary, read_optional_json(folder / "special_tokens_map.json", _TokenizerConfig))
    _name_tokens(vocabulary, config)
    for name in ("config.json", "generation_config.json"):
        _add_model_ids(vocabulary, read_optional_json(folder / name, _ModelConfig))
    if config.add_bos_token is not None:
        vocabulary.wants_bos = config.add_bos_token
    return vocabulary


def _set_space_prefix(vocabulary: Vocabulary, config: _TokenizerConfig) -> None:
    if config.add_prefix_space is False or (config.tokenizer_class or "").startswith("Gemma"):
        vocabulary.space_prefix = "never"
    else:
        vocabulary.space_prefix = "every" if config.legacy else "first"


def _add_tokens(vocabulary: Vocabulary, folder: Path, config: _TokenizerConfig) -> None:
    for content, token_id in read_optional_json(folder / "added_tokens.json", dict[str, int]).items():
        vocabulary.added.setdefault(content, AddedToken(content, token_id))
    for token_id, token in (config.added_tokens_decoder or {}).items():
        vocabulary.added[token.content] = replace(token, id=token_id)
    vocabulary.added.pop("", None)
    for token in vocabulary.added.values():
        if not 0 <= token.id < len(vocabulary.pieces) + MAX_ADDED_IDS:
            raise damaged(folder, f"its added token {token.content!r} has the id {token.id}")


def _name_tokens(vocabulary: Vocabulary, config: _TokenizerConfig) -> None:
    """A token that the settings name is a control token, whatever its own flag says."""

    def control_id(named: str | AddedToken | None, default: int | None = None) -> int | None:
        content = named.content if isinstance(named, AddedToken) else named
        if content and content not in vocabulary.added and content.encode() in vocabulary.pieces:
            vocabulary.added[content] = AddedToken(content, vocabulary.pieces.index(content.encode()))
        if content is None or content not in vocabulary.added:
            return default
        vocabulary.added[content] = replace(vocabulary.added[content], special=True)
        return vocabulary.added[content].id

    vocabulary.bos_id = control_id(config.bos_token, vocabulary.bos_id)
    vocabulary.eos_id = control_id(config.eos_token, vocabulary.eos_id)
    vocabulary.unknown_id = control_id(config.unk_token, vocabulary.unknown_id)
    vocabulary.pad_id = control_id(config.pad_token, vocabulary.pad_id)
    extra = config.extra_special_tokens or []
    for named in (*(config.additional_special_tokens or ()), *(extra.values() if isinstance(extra, dict) else extra)):
        control_id(named)


def _add_model_ids(vocabulary: Vocabulary, config: _ModelConfig) -> None:
    if config.text_config:
        _add_model_ids(vocabulary, config.text_config)
    if vocabulary.bos_id is None:
        vocabulary.bos_id = config.bos_token_id
    end_ids = [config.eos_token_id] if isinstance(config.eos_token_id, int) else config.eos_token_id or []
    vocabulary.other_end_ids |= frozenset(end_ids)
