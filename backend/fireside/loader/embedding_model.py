"""A model in the layout of Sentence Transformers: fetching it, and turning texts into unit vectors."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

from fireside.checkpoints.files import is_blob, is_gguf, read_json, weight_files
from fireside.checkpoints.hub_client import download
from fireside.checkpoints.hub_id import parse_hub_id
from fireside.checkpoints.source import NotDownloadedError, find_weights, home_of
from fireside.checkpoints.tensors import TensorFiles
from fireside.errors import ContextLengthError, ModelError
from fireside.model.encoders.base import Encoder
from fireside.model.encoders.bert import Bert, XlmRoberta
from fireside.model.encoders.modernbert import ModernBert
from fireside.progress import OnProgress

MAX_TOKENS = 8192  # attention's mask grows with the square of this
BATCH_TOKENS = 1024  # so that a layer's activations stay in the processor's cache

_ENCODERS: dict[str, type[Encoder]] = {"bert": Bert, "xlm-roberta": XlmRoberta, "modernbert": ModernBert}
_MODULES, _POOLING = "modules.json", "1_Pooling/config.json"
_LENGTH, _PROMPTS = "sentence_bert_config.json", "config_sentence_transformers.json"
_FILES = ("config.json", "tokenizer.json", _MODULES, _LENGTH, _PROMPTS, _POOLING)


def fetch_embedding_model(model: str, on_progress: OnProgress) -> Path:
    """Returns its weights."""
    with suppress(NotDownloadedError):
        weights = find_weights(model)
        if (weights.parent / _POOLING).exists() or is_blob(weights) or Path(model).expanduser().exists():
            return weights
    hub_id = parse_hub_id(model)
    assert hub_id
    return download(hub_id, on_progress, _encoder_type, lambda _, where: _encoder_type({}, where), _FILES)


class EmbeddingModel:
    def __init__(self, weights: Path, dtype: torch.dtype | None = None) -> None:
        folder = weights.parent
        config = {} if is_gguf(weights) else read_json(folder / "config.json")
        encoder_type = _encoder_type(config, str(home_of(weights)))
        self._is_mean = _is_mean_pooled(folder)
        self._prompts = _optional_json(folder / _PROMPTS).get("prompts") or {}
        longest = _optional_json(folder / _LENGTH).get("max_seq_length") or config["max_position_embeddings"] - 2
        self.max_tokens: int = min(longest, MAX_TOKENS)
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self.max_tokens)
        dtype = dtype or (torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32)
        self._encoder = encoder_type(config, TensorFiles(weight_files(weights)), dtype)

    @torch.inference_mode()
    def embed(self, texts: Sequence[str], role: str | None = None) -> tuple[Tensor, int]:
        """Vectors [texts, width], and the count of tokens.

        A "query" or a "document" gets the model's prompt for it, and is cut if too long. Other texts are then refused.
        """
        prompt = self._prompts.get(role) or (self._prompts.get("passage") if role == "document" else None) or ""
        encoded = self._tokenizer.encode_batch([prompt + text for text in texts])
        if not role and any(each.overflowing for each in encoded):
            raise ContextLengthError(f"An input is past the embedding model's {self.max_tokens:,} tokens. Split it.")
        ids = [torch.tensor(each.ids) for each in encoded]
        vectors = torch.empty(len(ids), self._encoder.config["hidden_size"])
        for batch in _batches([len(each) for each in ids]):
            tokens = torch.nn.utils.rnn.pad_sequence([ids[index] for index in batch], True, padding_value=-1)
            is_token = tokens >= 0
            states = self._encoder.forward(tokens.clamp(min=0), is_token)
            vectors[batch] = states.where(is_token[..., None], 0).sum(1) if self._is_mean else states[:, 0]
        return torch.nn.functional.normalize(vectors), sum(map(len, ids))


def _batches(lengths: list[int]) -> Iterator[list[int]]:
    """Indexes of texts of like length, so that little is padding."""
    waiting = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    while waiting:
        count = max(BATCH_TOKENS // lengths[waiting[0]], 1)
        yield waiting[:count]
        del waiting[:count]


def _encoder_type(config: dict[str, Any], where: str) -> type[Encoder]:
    found = _ENCODERS.get(str(config.get("model_type")))
    if not found or config.get("auto_map") or config.get("position_embedding_type") not in (None, "absolute"):
        raise ModelError(
            f"{where} is not an embedding model that Fireside runs. "
            "Give --embedding-model a BERT, XLM-RoBERTa or ModernBERT model in safetensors."
        )
    return found


def _is_mean_pooled(folder: Path) -> bool:
    pooling = _optional_json(folder / _POOLING)
    chosen = [name.removeprefix("pooling_mode_") for name, is_on in pooling.items() if "_mode_" in name and is_on]
    mode = pooling.get("pooling_mode") or "+".join(chosen)
    has_projection = (folder / _MODULES).exists() and b"Dense" in (folder / _MODULES).read_bytes()
    if mode not in ("cls", "cls_token", "mean", "mean_tokens") or has_projection:
        raise ModelError(
            f"{folder} is not a Sentence Transformers model that ends with mean or CLS pooling. "
            "Give --embedding-model one that does."
        )
    return mode.startswith("mean")


def _optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}
