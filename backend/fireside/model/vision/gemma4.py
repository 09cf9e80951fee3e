"""Gemma 4's tower, whose outputs are averaged over squares of patches, and the 12B's projector, which needs none."""

from PIL import Image
from torch import Tensor
from torch.nn import functional

from fireside.model.vision.config import Gemma4Vision
from fireside.model.vision.tower import (
    Function,
    Linear,
    Name,
    TowerWeights,
    attend,
    axial_angles,
    gelu_tanh,
    merge_patches,
    rotate,
    suffixed,
)

_ROOT = "model.vision_tower."
_PROJECTION = "model.embed_vision.embedding_projection", "mm.input_projection"
_ROPE_THETA = 100.0
_PROJECTOR_EPSILON = 1e-5


class Gemma4Tower:
    def __init__(self, vision: Gemma4Vision, weights: TowerWeights) -> None:
        self._vision, self._weights, width, size = vision, weights, vision.hidden_size, vision.patch_size
        patch = _ROOT + "patch_embedder.input_proj", "v.patch_embd"
        kernel = weights.tensor(patch, width, *((3, size, size) if weights.is_gguf else (3 * size**2,)))
        self._embed = Linear(kernel.flatten(1), None, kernel.dtype)
        positions = _ROOT + "patch_embedder.position_embedding_table", "v.position_embd"
        self._positions = weights.tensor(positions, 2, vision.position_embedding_size, width)
        self._layers = [_Layer(vision, weights, index) for index in range(vision.num_hidden_layers)]
        statistics = [(_ROOT + name, f"v.{name}") for name in ("std_bias", "std_scale")]
        self._statistics = [weights.tensor(name, width) for name in statistics if statistics[0] in weights]
        self._project = weights.linear(_PROJECTION, vision.output_size, width)

    def __call__(self, image: Image.Image, run: int) -> Tensor:
        vision, patches = self._vision, _patches(self._vision, self._weights, image, self._vision.patch_size)
        rows, columns, _ = patches.shape
        x = _with_positions(self._embed(2 * patches - 1), self._positions)
        head_size = vision.hidden_size // vision.num_attention_heads
        angles = axial_angles(rows, columns, head_size, _ROPE_THETA, x.device).flip(1)
        for layer in self._layers:
            x = layer(x, angles)
        x = merge_patches(x, rows, vision.merge).mean(1) * vision.hidden_size**0.5
        if self._statistics:
            x = (x - self._statistics[0]) * self._statistics[1]
        return self._project(_normalized(x, vision))


class Gemma4Projector:
    def __init__(self, vision: Gemma4Vision, weights: TowerWeights) -> None:
        self._vision, self._weights, width = vision, weights, vision.hidden_size
        root, values, count = "model.vision_embedder.", 3 * vision.token_pixels**2, vision.position_embedding_size
        self._norms = [
            weights.layer_norm((root + name, f"v.patch_norm.{number}"), size, _PROJECTOR_EPSILON)
            for number, name, size in ((1, "patch_ln1", values), (2, "patch_ln2", width), (3, "pos_norm", width))
        ]
        self._embed = weights.linear((root + "patch_dense", "v.patch_embd"), width, values)
        name = root + "pos_embedding", "v.position_embd"
        positions = weights.tensor(name, *((2, count) if weights.is_gguf else (count, 2)), width)
        self._positions = positions if weights.is_gguf else positions.transpose(0, 1)
        self._project = weights.linear(_PROJECTION, vision.output_size, width)

    def __call__(self, image: Image.Image, run: int) -> Tensor:
        patches = _patches(self._vision, self._weights, image, self._vision.token_pixels)
        x = _with_positions(self._norms[1](self._embed(self._norms[0](patches))), self._positions)
        return self._project(_normalized(self._norms[2](x), self._vision))


class _Layer:
    def __init__(self, vision: Gemma4Vision, weights: TowerWeights, index: int) -> None:
        self._vision, self._dtype = vision, weights.dtype
        width, inner = vision.hidden_size, vision.intermediate_size

        def name(own: str, gguf: str) -> Name:
            return f"{_ROOT}encoder.layers.{index}.{own}", f"v.blk.{index}.{gguf}"

        def norm(own: str, gguf: str, size: int = width) -> Function:
            return weights.rms_norm(name(own, gguf), size, vision.layer_norm_eps)

        self._qkv = [_clipped(weights, name(f"self_attn.{x}_proj", f"attn_{x}"), width, width) for x in "qkv"]
        self._qk_norms = [
            norm(f"self_attn.{x}_norm", f"attn_{x}_norm", width // vision.num_attention_heads) for x in "qk"
        ]
        self._output = _clipped(weights, name("self_attn.o_proj", "attn_out"), width, width)
        self._gate = _clipped(weights, name("mlp.gate_proj", "ffn_gate"), inner, width)
        self._up = _clipped(weights, name("mlp.up_proj", "ffn_up"), inner, width)
        self._down = _clipped(weights, name("mlp.down_proj", "ffn_down"), width, inner)
        self._attention_norms = norm("input_layernorm", "ln1"), norm("post_attention_layernorm", "attn_post_norm")
        self._mlp_norms = norm("pre_feedforward_layernorm", "ln2"), norm("post_feedforward_layernorm", "ffn_post_norm")

    def __call__(self, x: Tensor, angles: Tensor) -> Tensor:
        """Each half of a head turns with one axis."""
        normed = self._attention_norms[0](x)
        *qk, v = (each(normed).view(len(x), self._vision.num_attention_heads, -1) for each in self._qkv)
        q, k = (
            rotate(norm(heads).view(*heads.shape[:2], 2, -1), angles).flatten(2)
            for norm, heads in zip(self._qk_norms, qk, strict=True)
        )
        x = x + self._attention_norms[1](self._output(attend(q, k, _normalized(v, self._vision), self._dtype, 1.0)))
        normed = self._mlp_norms[0](x)
        return x + self._mlp_norms[1](self._down(gelu_tanh(self._gate(normed)) * self._up(normed)))


def _clipped(weights: TowerWeights, name: Name, outputs: int, inputs: int) -> Function:
    """The smaller models bound each matrix's inputs and outputs."""
    linear = weights.linear((f"{name[0]}.linear", name[1]), outputs, inputs)
    if suffixed(name, ".input_min") not in weights:
        return linear
    ends = ("input_min", "input_max", "output_min", "output_max")
    bounds = [weights.tensor(suffixed(name, f".{end}"), 1) for end in ends]
    return lambda x: linear(x.float().clamp(*bounds[:2])).clamp(*bounds[2:])


def _patches(vision: Gemma4Vision, weights: TowerWeights, image: Image.Image, size: int) -> Tensor:
    width, height = (tokens * vision.token_pixels for tokens in vision.grid(*image.size))
    resized = image.resize((width, height), Image.Resampling.BICUBIC)
    return weights.patches(resized, size, channels_last=not weights.is_gguf)


def _with_positions(x: Tensor, table: Tensor) -> Tensor:
    """From [rows, columns, width] to [patches, width]. The table has the columns' embeddings first."""
    return (x + table[0, : x.shape[1]] + table[1, : len(x), None]).flatten(0, 1)


def _normalized(x: Tensor, vision: Gemma4Vision) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], eps=vision.layer_norm_eps)
