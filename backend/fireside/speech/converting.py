"""Fetches a Whisper model in safetensors, and keeps a copy in CTranslate2's format, at 8 bits.

CTranslate2's own converter needs transformers, which Fireside does not install.
"""

import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from fireside.cache_folder import cache_folder
from fireside.checkpoints.files import read_json, weight_files
from fireside.checkpoints.hub_client import download
from fireside.checkpoints.source import NotDownloadedError, find_weights
from fireside.errors import ModelError
from fireside.progress import OnProgress

_COPIED = "tokenizer.json", "preprocessor_config.json"
_SECONDS_PER_TIMESTAMP = 0.02


def converted_model(model: str, on_progress: OnProgress) -> Path:
    try:
        weights = find_weights(model)
    except NotDownloadedError as error:
        files = "config.json", "generation_config.json", *_COPIED
        weights = download(error.hub_id, on_progress, _check, lambda _, where: _check({}, where), files)
    source = f"{weights.resolve()} {weights.stat().st_mtime_ns}"
    folder = cache_folder() / "speech" / hashlib.sha256(source.encode()).hexdigest()[:16]
    try:
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _convert(weights, Path(scratch, "model"))
                if not folder.exists():  # another process may have been quicker
                    Path(scratch, "model").rename(folder)
    except (OSError, KeyError, TypeError, ValueError, SafetensorError) as error:
        raise ModelError(
            f"The speech model {model} cannot be converted ({error!r}). It needs float16 or float32 weights, "
            f"a tokenizer.json, and room in {folder.parent}."
        ) from None
    return folder


def _check(config: dict[str, Any], where: str) -> None:
    if config.get("model_type") != "whisper":
        raise ModelError(f"{where} is not a Whisper model in safetensors. Give --speech-model one that is.")


def _convert(weights: Path, folder: Path) -> None:
    source = weights.parent
    config = read_json(source / "config.json")
    _check(config, str(source))
    spec = WhisperSpec(
        *(config[f"{part}_{size}"] for part in ("encoder", "decoder") for size in ("layers", "attention_heads"))
    )
    _set_weights(spec, {name: each for file in weight_files(weights) for name, each in load_file(file).items()})
    ids = Tokenizer.from_file(str(source / "tokenizer.json")).get_vocab()
    timestamps = (f"<|{step * _SECONDS_PER_TIMESTAMP:.2f}|>" for step in range(config["vocab_size"] - len(ids)))
    spec.register_vocabulary([*sorted(ids, key=ids.__getitem__), *timestamps])
    generation = read_json(source / "generation_config.json")
    spec.config.suppress_ids = generation.get("suppress_tokens") or []
    spec.config.suppress_ids_begin = generation.get("begin_suppress_tokens") or []
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
    spec.validate()
    spec.optimize(quantization="int8")
    folder.mkdir()
    spec.save(str(folder))
    for name in _COPIED:
        shutil.copyfile(source / name, folder / name)


def _set_weights(spec: Any, tensors: dict[str, Any]) -> None:
    def linear(target: Any, *names: str) -> None:
        """Several are fused into one. Whisper's keys have no bias."""
        matrices = [tensors[f"model.{name}.weight"] for name in names]
        zeros = np.zeros(len(matrices[0]), matrices[0].dtype)
        target.weight = np.concatenate(matrices)
        target.bias = np.concatenate([tensors.get(f"model.{name}.bias", zeros) for name in names])

    def norm(target: Any, name: str) -> None:
        target.gamma, target.beta = tensors[f"model.{name}.weight"], tensors[f"model.{name}.bias"]

    def attention(target: Any, name: str, *groups: str) -> None:
        norm(target.layer_norm, f"{name}_layer_norm")
        for fused, group in zip(target.linear, groups, strict=True):
            linear(fused, *(f"{name}.{each}_proj" for each in group.split()))

    for name, stack in {"encoder": spec.encoder, "decoder": spec.decoder}.items():
        stack.position_encodings.encodings = tensors[f"model.{name}.embed_positions.weight"]
        norm(stack.layer_norm, f"{name}.layer_norm")
        for index, layer in enumerate(stack.layer):
            prefix = f"{name}.layers.{index}"
            attention(layer.self_attention, f"{prefix}.self_attn", "q k v", "out")
            if name == "decoder":
                attention(layer.attention, f"{prefix}.encoder_attn", "q", "k v", "out")
            norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")
            linear(layer.ffn.linear_0, f"{prefix}.fc1")
            linear(layer.ffn.linear_1, f"{prefix}.fc2")
    linear(spec.encoder.conv1, "encoder.conv1")
    linear(spec.encoder.conv2, "encoder.conv2")
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = tensors["model.decoder.embed_tokens.weight"]
