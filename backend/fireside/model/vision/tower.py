"""What the vision towers share. They are plain PyTorch, with a float32 residual stream."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from fireside.checkpoints.reader import TensorReader
from fireside.kernels.interface import Kernels
from fireside.model.vision.config import Vision

Name = tuple[str, str]  # in safetensors and in GGUF
Function = Callable[[Tensor], Tensor]
# The embeddings of one run of a picture's tokens, as float32 [tokens, the decoder's hidden size].
Tower = Callable[[Image.Image, int], Tensor]


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # 16 bits wide
    bias: Tensor | None
    dtype: torch.dtype  # in which it multiplies

    def __call__(self, x: Tensor) -> Tensor:
        y = functional.linear(x.to(self.dtype), self.weight.to(self.dtype)).float()
        return y if self.bias is None else y.add_(self.bias)


class TowerWeights:
    """Reads weights to the device of `kernels`. Without those, it only checks their shapes and adds them up."""

    def __init__(self, reader: TensorReader, kernels: Kernels[Any] | None) -> None:
        self.is_gguf, self.nbytes = reader.format == "gguf", 0
        self.device = kernels.device if kernels else torch.device("cpu")
        self.dtype = torch.bfloat16 if kernels and _is_bfloat16_faster(kernels) else torch.float32
        self._reader, self._reads = reader, kernels is not None

    def __contains__(self, name: Name) -> bool:
        return name[self.is_gguf] in self._reader

    def tensor(self, name: Name, *shape: int) -> Tensor:
        read = self._reader.vector(name[self.is_gguf], shape)
        self.nbytes += 4 * math.prod(shape)
        return read().to(self.device) if self._reads else torch.empty(shape)

    def linear(self, name: Name, outputs: int, inputs: int) -> Linear:
        stored = self._reader.matrix(name[self.is_gguf], (outputs, inputs))
        self.nbytes += 2 * outputs * inputs
        if not self._reads:
            return Linear(torch.empty(0), None, self.dtype)
        weight = stored.read()
        values = weight.expand()
        fits_float16 = self.dtype == torch.float32 and not values.bfloat16().float().equal(values)
        values = values.to(self.device, torch.float16 if fits_float16 else torch.bfloat16)
        return Linear(values, None if weight.bias is None else weight.bias.to(self.device), self.dtype)

    def layer_norm(self, name: Name, size: int, epsilon: float) -> Function:
        weight, bias = self.tensor(name, size), self.tensor(suffixed(name, ".bias"), size)
        return lambda x: functional.layer_norm(x, (size,), weight, bias, epsilon)

    def rms_norm(self, name: Name, size: int, epsilon: float) -> Function:
        weight = self.tensor(name, size)
        return lambda x: functional.rms_norm(x, (size,), weight, epsilon)

    def patches(self, image: Image.Image, size: int, *, channels_last: bool = False) -> Tensor:
        """[rows, columns, the values of a patch], from 0 to 1."""
        pixels = torch.from_numpy(np.array(image)).to(self.device) / 255
        cut = pixels.view(image.height // size, size, image.width // size, size, 3)
        return (cut.permute(0, 2, 1, 3, 4) if channels_last else cut.permute(0, 2, 4, 1, 3)).flatten(2)


class EncoderLayer:
    """A vision transformer's usual layer: layer norms, attention and an MLP, all with biases."""

    def __init__(
        self,
        vision: Vision,
        weights: TowerWeights,
        index: int,
        prefix: str,
        names: dict[str, str],
        swapped_mlp: bool = False,
    ) -> None:
        """`names` gives the name in safetensors for each in GGUF."""
        own = {gguf: (prefix.format(index) + name, f"v.blk.{index}.{gguf}") for gguf, name in names.items()}
        width, inner = vision.hidden_size, vision.intermediate_size
        self._heads, self._dtype = vision.num_attention_heads, weights.dtype
        self._norms = [weights.layer_norm(own[name], width, vision.layer_norm_eps) for name in ("ln1", "ln2")]
        projections = [name for name in own if name in ("attn_q", "attn_k", "attn_v", "attn_qkv")]
        self._qkv = [weights.linear(own[name], 3 * width // len(projections), width) for name in projections]
        self._output = weights.linear(own["attn_out"], width, width)
        up, down = ("ffn_down", "ffn_up") if swapped_mlp else ("ffn_up", "ffn_down")
        self._up, self._down = weights.linear(own[up], inner, width), weights.linear(own[down], width, inner)

    def __call__(self, x: Tensor, angles: Tensor | None = None) -> Tensor:
        normed = self._norms[0](x)
        q, k, v = torch.cat([each(normed) for each in self._qkv], -1).view(len(x), 3, self._heads, -1).unbind(1)
        if angles is not None:
            q, k = rotate(q, angles), rotate(k, angles)
        x = x + self._output(attend(q, k, v, self._dtype))
        return x + self._down(gelu_tanh(self._up(self._norms[1](x))))


def attend(q: Tensor, k: Tensor, v: Tensor, dtype: torch.dtype, scale: float | None = None) -> Tensor:
    """Each is [patches, heads, head_size]. With a batch dimension, PyTorch never holds all the scores."""
    q, k, v = (each.to(dtype).transpose(0, 1)[None] for each in (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v, scale=scale)[0].transpose(0, 1).flatten(1)


def axial_angles(rows: int, columns: int, head_size: int, theta: float, device: torch.device) -> Tensor:
    """Of two-dimensional RoPE: [patches, (row, column), head_size / 4]."""
    speeds: Tensor = theta ** -(torch.arange(0, head_size // 2, 2, device=device) / (head_size // 2))
    places = torch.cartesian_prod(torch.arange(rows, device=device), torch.arange(columns, device=device))
    return places[..., None] * speeds


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    """Pairs the two halves of the last dimension. `angles` lacks the second, which is the heads'."""
    (low, high), cos, sin = x.chunk(2, -1), angles[:, None].cos(), angles[:, None].sin()
    return torch.cat((low * cos - high * sin, high * cos + low * sin), -1)


def merge_patches(x: Tensor, rows: int, size: int) -> Tensor:
    """From the patches of a picture, row by row, to [squares of them, size * size, width]."""
    return x.view(rows // size, size, len(x) // rows // size, size, -1).transpose(1, 2).flatten(0, 1).flatten(1, 2)


def gelu_tanh(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


def suffixed(name: Name, suffix: str) -> Name:
    return name[0] + suffix, name[1] + suffix


def _is_bfloat16_faster(kernels: Kernels[Any]) -> bool:
    if kernels.name == "reference":
        return False
    if kernels.device.type == "cuda":  # before sm_80, PyTorch's bfloat16 attention would hold all the scores
        return torch.cuda.get_device_capability(kernels.device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
