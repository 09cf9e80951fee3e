"""BERT and XLM-RoBERTa, as in MiniLM, E5 and BGE."""

import torch
from torch import Tensor

from fireside.model.encoders.base import ACTIVATIONS, Encoder


class Bert(Encoder):
    @property
    def first_position(self) -> int:
        return 0

    def forward(self, tokens: Tensor, is_token: Tensor) -> Tensor:
        epsilon, activate = self.config["layer_norm_eps"], ACTIVATIONS[self.config["hidden_act"]]
        positions = self.first_position + torch.arange(tokens.shape[1])
        x = self.lookup("word", tokens) + self.lookup("position", positions) + self.lookup("token_type", 0)
        x = self.norm("embeddings.LayerNorm", x, epsilon)
        for index in range(self.config["num_hidden_layers"]):
            layer = f"encoder.layer.{index}"
            queries, keys, values = (
                self.split_heads(self.linear(f"{layer}.attention.self.{part}", x)) for part in ("query", "key", "value")
            )
            mixed = self.attend(queries, keys, values, is_token[:, None, None])
            x += self.linear(f"{layer}.attention.output.dense", mixed)
            x = self.norm(f"{layer}.attention.output.LayerNorm", x, epsilon)
            x += self.linear(f"{layer}.output.dense", activate(self.linear(f"{layer}.intermediate.dense", x)))
            x = self.norm(f"{layer}.output.LayerNorm", x, epsilon)
        return x


class XlmRoberta(Bert):
    @property
    def first_position(self) -> int:
        return int(self.config["pad_token_id"]) + 1
