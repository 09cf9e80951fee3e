"""A checkpoint as llama.cpp saves it, whole or split."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fireside.checkpoints.checkpoint import HEAD, StoredMatrix
from fireside.checkpoints.files import FETCH_AGAIN, identify, weight_files
from fireside.checkpoints.gguf_config import read_gguf_config, read_headers
from fireside.checkpoints.tensors import to_16_bits
from fireside.errors import ModelError
from fireside.kernels.weights import DenseWeight, Embedding, Weight, take_rows
from fireside.quantization.blocks import has_finite_scales, map_blocks
from fireside.quantization.ggml_types import BY_NAME, type_name

_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_EMBEDDING = "token_embd.weight"

_NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.gate": "ffn_gate_inp",
    "mlp.experts.gate_proj": "ffn_gate_exps",
    "mlp.experts.up_proj": "ffn_up_exps",
    "mlp.experts.down_proj": "ffn_down_exps",
}
_BRANCH_NORM_NAMES = {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}


class GgufCheckpoint:
    """See `fireside.checkpoints.checkpoint.Checkpoint`."""

    format = "gguf"

    def __init__(self, weights: Path) -> None:
        paths = weight_files(weights)
        file = read_headers(paths)
        self._where, self._tensors = str(weights), file.tensors
        self.config = read_gguf_config(file, self._where)
        self.identity = identify(paths)
        self.notes: list[str] = []
        self._check(_EMBEDDING, (self.config.vocabulary, self.config.hidden_size))

    def matrix(self, name: str, outputs: int, inputs: int) -> StoredMatrix:
        shape: tuple[int, ...] = (outputs, inputs)
        first_row = 0
        if self.config.experts and (expert := re.fullmatch(r"(.+\.experts)\.(\d+)(\..+)", name)):
            # A layer's experts lie one after another in one tensor.
            name, shape = expert[1] + expert[3], (self.config.experts.count, outputs, inputs)
            first_row = int(expert[2]) * outputs
        own = self._own_name(name)
        values = _EMBEDDING if name == HEAD and self.config.tied_head else f"{own}.weight"
        kind = BY_NAME.get(self._check(values, shape))
        if has_bias := f"{own}.bias" in self._tensors:
            self._check(f"{own}.bias", (outputs,))

        def read() -> Weight:
            weight = self._weight(values, first_row, outputs)
            if has_bias:
                weight = replace(weight, bias=self._vector(f"{own}.bias"))
            if self.config.family in ("llama", "mixtral") and own.endswith(("attn_q", "attn_k")):
                # These files put the two rows of a rotated pair side by side, rather than half a head apart.
                pairs = torch.arange(outputs).view(-1, self.config.head_size // 2, 2)
                return take_rows(weight, pairs.mT.flatten())
            return weight

        if kind:
            return StoredMatrix(read, kind.size(outputs * inputs), kind.bits, kind.group_size)
        return StoredMatrix(read, 2 * outputs * inputs)

    def norm(self, name: str, size: int) -> Tensor:
        own = f"{self._own_name(name)}.weight"
        self._check(own, (size,))
        return self._vector(own)

    def embedding(self) -> Embedding:
        tensor = self._tensors[_EMBEDDING]
        if kind := BY_NAME.get(self._kind(_EMBEDDING)):
            return map_blocks(kind, tensor.path, tensor.start, *tensor.shape)
        return to_16_bits(self._floats(_EMBEDDING, 0, self.config.vocabulary))

    def _own_name(self, name: str) -> str:
        if in_layer := re.fullmatch(r"model\.layers\.(\d+)\.(.+)", name):
            names = _NAMES | _BRANCH_NORM_NAMES if self.config.branch_norms else _NAMES
            return f"blk.{in_layer[1]}.{names[in_layer[2]]}"
        return "output" if name == HEAD else "output_norm"

    def _check(self, name: str, shape: tuple[int, ...]) -> str:
        """The tensor's type, once it is known to be readable and whole."""
        tensor = self._tensors.get(name)
        if not tensor or tensor.shape != shape:
            raise ModelError(f"{self._where} has no tensor {name} of shape {list(shape)}. {FETCH_AGAIN}")
        kind = self._kind(name)
        if kind not in _FLOATS and (kind not in BY_NAME or len(shape) == 1):
            raise ModelError(
                f"{self._where} stores {name} as {kind}, which Fireside does not read. "
                f"Choose a file such as Q4_K_M, made of these types: {', '.join([*_FLOATS, *BY_NAME])}."
            )
        end = tensor.start + math.prod(shape[:-1]) * self._row_bytes(name)
        if (kind in BY_NAME and shape[-1] % BY_NAME[kind].values) or end > tensor.path.stat().st_size:
            raise ModelError(f"{tensor.path} is cut short or damaged at {name}. {FETCH_AGAIN}")
        return kind

    def _kind(self, name: str) -> str:
        return type_name(self._tensors[name].kind)

    def _row_bytes(self, name: str) -> int:
        kind, width = self._kind(name), self._tensors[name].shape[-1]
        return BY_NAME[kind].size(width) if kind in BY_NAME else width * _FLOATS[kind].itemsize

    def _floats(self, name: str, start: int, count: int) -> Tensor:
        tensor, width = self._tensors[name], self._row_bytes(name)
        rows = np.fromfile(tensor.path, np.uint8, count * width, offset=tensor.start + start * width)
        return torch.from_numpy(rows).view(_FLOATS[self._kind(name)]).view(count, -1)

    def _vector(self, name: str) -> Tensor:
        return self._floats(name, 0, 1)[0].float()

    def _weight(self, name: str, start: int, count: int) -> Weight:
        tensor, kind = self._tensors[name], BY_NAME.get(self._kind(name))
        if not kind:
            return DenseWeight(to_16_bits(self._floats(name, start, count)))
        weight = map_blocks(kind, tensor.path, tensor.start + start * self._row_bytes(name), count, tensor.shape[-1])
        if (scale := f"{name.removesuffix('.weight')}.scale") in self._tensors:  # of the tensor, or of each expert
            self._check(scale, tensor.shape[:-2] or (1,))
            scales = self._vector(scale).repeat_interleave(tensor.shape[-2])
            weight = replace(weight, scales=scales[start : start + count, None])
        if not has_finite_scales(weight):
            raise ModelError(f"{self._where} has scales for {name} that are not finite. {FETCH_AGAIN}")
        return weight
