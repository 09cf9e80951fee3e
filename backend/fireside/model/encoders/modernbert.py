"""ModernBERT, as in Granite Embedding R2: RoPE, a gated MLP, and a sliding window in most layers."""

import torch
from torch import Tensor

from fireside.model.encoders.base import ACTIVATIONS, Encoder


class ModernBert(Encoder):
    def forward(self, tokens: Tensor, is_token: Tensor) -> Tensor:
        config, positions = self.config, torch.arange(tokens.shape[1], dtype=torch.int32)
        epsilon, activate = config["norm_eps"], ACTIVATIONS[config["hidden_activation"]]
        is_near = (positions[:, None] - positions).abs_() <= config["local_attention"] // 2
        masks = {"full_attention": is_token[:, None, None], "sliding_attention": is_token[:, None, None] & is_near}
        rotations = {kind: self._rotations(kind, positions) for kind in masks}
        x = self.norm("embeddings.norm", self.lookup("tok", tokens), epsilon)
        for index in range(config["num_hidden_layers"]):
            layer, kind = f"layers.{index}", self._kind(index)
            qkv = self.linear(f"{layer}.attn.Wqkv", self.norm(f"{layer}.attn_norm", x, epsilon) if index else x)
            queries, keys, values = map(self.split_heads, qkv.chunk(3, dim=-1))
            queries, keys = _rotated(queries, *rotations[kind]), _rotated(keys, *rotations[kind])
            x += self.linear(f"{layer}.attn.Wo", self.attend(queries, keys, values, masks[kind]))
            gate, up = self.linear(f"{layer}.mlp.Wi", self.norm(f"{layer}.mlp_norm", x, epsilon)).chunk(2, dim=-1)
            x += self.linear(f"{layer}.mlp.Wo", activate(gate).mul_(up))
        return self.norm("final_norm", x, epsilon)

    # transformers 5 saves `layer_types` and `rope_parameters` in place of the keys that earlier versions saved.
    def _kind(self, layer: int) -> str:
        if kinds := self.config.get("layer_types"):
            return str(kinds[layer])
        return "sliding_attention" if layer % self.config["global_attn_every_n_layers"] else "full_attention"

    def _rotations(self, kind: str, positions: Tensor) -> tuple[Tensor, Tensor]:
        earlier = self.config.get("global_rope_theta" if kind == "full_attention" else "local_rope_theta")
        theta = earlier or self.config["rope_parameters"][kind]["rope_theta"]
        size = self.config["hidden_size"] // self.heads
        angles = positions[:, None] * theta ** (-torch.arange(0, size, 2) / size)
        return angles.cos().repeat(1, 2).to(self.dtype), torch.cat([-angles.sin(), angles.sin()], 1).to(self.dtype)


def _rotated(x: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), signed_sin)
