"""Qwen3.5's tower: a transformer over the whole picture, with learned and rotary positions, then an MLP."""

import math

from PIL import Image
from torch import Tensor
from torch.nn import functional

from fireside.model.vision.config import Qwen35Vision
from fireside.model.vision.tower import EncoderLayer, Linear, TowerWeights, axial_angles, merge_patches, suffixed

_ROOT = "model.visual."
_LAYER = {
    "ln1": "norm1",
    "attn_qkv": "attn.qkv",
    "attn_out": "attn.proj",
    "ln2": "norm2",
    "ffn_up": "mlp.linear_fc1",
    "ffn_down": "mlp.linear_fc2",
}
_ROPE_THETA = 10_000.0


class Qwen35Tower:
    def __init__(self, vision: Qwen35Vision, weights: TowerWeights) -> None:
        self._vision, self._weights, width, size = vision, weights, vision.hidden_size, vision.patch_size
        # A patch spans two frames of a video. A picture is both, so their kernels add up.
        patch = _ROOT + "patch_embed.proj", "v.patch_embd"
        if weights.is_gguf:
            first, second = (weights.tensor(suffixed(patch, end), width, 3, size, size) for end in ("", ".weight.1"))
        else:
            first, second = weights.tensor(patch, width, 3, 2, size, size).unbind(2)
        self._embed = Linear((first + second).flatten(1), weights.tensor(suffixed(patch, ".bias"), width), first.dtype)
        side = math.isqrt(vision.num_position_embeddings)
        positions = weights.tensor((_ROOT + "pos_embed", "v.position_embd"), side**2, width)
        self._positions = positions.T.view(1, width, side, side)
        self._layers = [
            EncoderLayer(vision, weights, index, _ROOT + "blocks.{}.", _LAYER)
            for index in range(vision.num_hidden_layers)
        ]
        merged = width * vision.merge**2
        self._norm = weights.layer_norm((_ROOT + "merger.norm", "v.post_ln"), width, vision.layer_norm_eps)
        self._up = weights.linear((_ROOT + "merger.linear_fc1", "mm.0"), merged, merged)
        self._down = weights.linear((_ROOT + "merger.linear_fc2", "mm.2"), vision.output_size, merged)

    def __call__(self, image: Image.Image, run: int) -> Tensor:
        vision = self._vision
        width, height = (tokens * vision.token_pixels for tokens in vision.grid(*image.size))
        patches = self._weights.patches(image.resize((width, height), Image.Resampling.BICUBIC), vision.patch_size)
        rows, columns, _ = patches.shape
        positions = functional.interpolate(self._positions, (rows, columns), mode="bilinear", align_corners=True)
        x = self._embed(2 * patches.flatten(0, 1) - 1) + positions.flatten(2)[0].T
        head_size = vision.hidden_size // vision.num_attention_heads
        angles = axial_angles(rows, columns, head_size, _ROPE_THETA, x.device).flatten(1)
        for layer in self._layers:
            x = layer(x, angles)
        return self._down(functional.gelu(self._up(merge_patches(self._norm(x), rows, vision.merge).flatten(1))))
