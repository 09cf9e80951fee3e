"""SmolVLM's tower: SigLIP on each tile, then one projection of each square of patches."""

from PIL import Image
from torch import Tensor

from fireside.model.vision.config import Idefics3Vision
from fireside.model.vision.tower import EncoderLayer, Linear, TowerWeights, merge_patches, suffixed

_ROOT = "model.vision_model."
_LAYER = {
    "ln1": "layer_norm1",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_out": "self_attn.out_proj",
    "ln2": "layer_norm2",
    "ffn_up": "mlp.fc1",
    "ffn_down": "mlp.fc2",
}


class Idefics3Tower:
    def __init__(self, vision: Idefics3Vision, weights: TowerWeights) -> None:
        self._vision, self._weights, width, size = vision, weights, vision.hidden_size, vision.patch_size
        patch = _ROOT + "embeddings.patch_embedding", "v.patch_embd"
        kernel, bias = weights.tensor(patch, width, 3, size, size), weights.tensor(suffixed(patch, ".bias"), width)
        self._embed = Linear(kernel.flatten(1), bias, kernel.dtype)
        positions = _ROOT + "embeddings.position_embedding", "v.position_embd"
        self._positions = weights.tensor(positions, (vision.image_size // size) ** 2, width)
        self._layers = [
            EncoderLayer(vision, weights, index, _ROOT + "encoder.layers.{}.", _LAYER, vision.swapped_mlp)
            for index in range(vision.num_hidden_layers)
        ]
        self._norm = weights.layer_norm((_ROOT + "post_layernorm", "v.post_ln"), width, vision.layer_norm_eps)
        projection = "model.connector.modality_projection.proj", "mm.model.fc"
        self._project = weights.linear(projection, vision.output_size, width * vision.merge**2)

    def __call__(self, image: Image.Image, run: int) -> Tensor:
        patches = self._weights.patches(self._tile(image, run), self._vision.patch_size)
        x = self._embed(2 * patches.flatten(0, 1) - 1) + self._positions
        for layer in self._layers:
            x = layer(x)
        return self._project(merge_patches(self._norm(x), len(patches), self._vision.merge).flatten(1))

    def _tile(self, image: Image.Image, run: int) -> Image.Image:
        """Resized in the steps that the model was trained with."""
        (columns, rows), side = self._vision.tiles(*image.size), self._vision.image_size
        for size in self._vision.scaled(*image.size), (columns * side, rows * side):
            image = image.resize(size, Image.Resampling.LANCZOS)
        if run == columns * rows:
            return image.resize((side, side), Image.Resampling.LANCZOS)
        top, left = (side * index for index in divmod(run, columns))
        return image.crop((left, top, left + side, top + side))
