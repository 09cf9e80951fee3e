"""Random 4-bit models in the shapes of real ones, for measuring speed and memory without a download."""

import math
import zlib

import torch
from torch import Generator, Tensor

from fireside.checkpoints.checkpoint import HEAD, StoredMatrix
from fireside.checkpoints.source import Synthetic
from fireside.errors import OptionError, suggest
from fireside.kernels.weights import GROUP_SIZES, DenseWeight, QuantizedWeight
from fireside.model.config import ModelConfig, Rope

SHAPES = {
    # layers, hidden size, inner size, heads, key-value heads, head size, vocabulary, context
    "llama-7b": ModelConfig(32, 4096, 11008, 32, 32, 128, 32000, 4096),
    "llama3-8b": ModelConfig(32, 4096, 14336, 32, 8, 128, 128256, 8192, rope=Rope(rope_theta=500_000.0)),
    "llama-13b": ModelConfig(40, 5120, 13824, 40, 40, 128, 32000, 4096),
    "llama-70b": ModelConfig(80, 8192, 28672, 64, 8, 128, 32000, 4096),
    "tiny": ModelConfig(2, 256, 512, 4, 2, 64, 512, 4096),
}

# At temperature 0.8, this leaves a few likely tokens and a long tail, as a real model does.
_LOGIT_SPREAD = 3.0
_CODE_SPREAD = math.sqrt((16**2 - 1) / 12)  # of codes drawn evenly from 0 to 15


class SyntheticCheckpoint:
    """See `fireside.checkpoints.checkpoint.Checkpoint`. Every layer holds a copy of the same random values."""

    format = "gptq"

    def __init__(self, model: Synthetic, copies: bool) -> None:
        """`copies` is for kernels that keep what they are given: a shared layer would sit in the processor's cache."""
        if model.shape not in SHAPES:
            raise OptionError(f"Unknown shape {model.shape!r}. {suggest(model.shape, SHAPES)}")
        if model.group_size not in GROUP_SIZES:
            sizes = ", ".join(map(str, GROUP_SIZES))
            raise OptionError(f"The group size must be one of {sizes}, not {model.group_size}.")
        self.config = SHAPES[model.shape]
        self.identity = str(model)
        self.notes: list[str] = []
        self._group_size, self._act_order, self._copies = model.group_size, model.act_order, copies
        self._made: dict[str, QuantizedWeight] = {}

    def matrix(self, name: str, outputs: int, inputs: int) -> StoredMatrix:
        if name == HEAD:
            spread = _LOGIT_SPREAD / inputs**0.5
            return StoredMatrix(lambda: DenseWeight(self._table(spread, _seeded(name))), 2 * outputs * inputs)
        role = name.rpartition(".")[2]

        def read() -> QuantizedWeight:
            if role not in self._made:
                self._made[role] = self._quantized(outputs, inputs, _seeded(role))
            made = self._made[role]
            if not self._copies:
                return made
            parts = {field: part.clone() for field, part in vars(made).items() if isinstance(part, Tensor)}
            return QuantizedWeight(made.bits, made.group_size, made.inputs, **parts)

        nbytes = outputs * inputs // 2 + 4 * outputs * inputs // self._group_size
        return StoredMatrix(read, nbytes, 4, self._group_size, self._act_order)

    def norm(self, name: str, size: int) -> Tensor:
        return 1 + 0.1 * torch.randn(size, generator=_seeded(name))

    def embedding(self) -> Tensor:
        return self._table(1.0, _seeded("embedding"))

    def _quantized(self, outputs: int, inputs: int, generator: Generator) -> QuantizedWeight:
        """A matrix that keeps the size of its input, with no mean that could pile up over the layers."""
        groups = (outputs, inputs // self._group_size)
        scales = (0.75 + 0.5 * torch.rand(groups, generator=generator)) / (_CODE_SPREAD * inputs**0.5)
        zeros = torch.randint(7, 9, groups, generator=generator)
        # As in real files, matrices that share an input share an order.
        order = torch.randperm(inputs, generator=Generator().manual_seed(inputs), dtype=torch.int32)
        return QuantizedWeight(
            bits=4,
            group_size=self._group_size,
            inputs=inputs,
            codes=_random_bytes(outputs, inputs // 2, generator),
            scales=scales.half(),
            offsets=(scales * (8 - zeros)).half(),
            order=order if self._act_order else None,
        )

    def _table(self, spread: float, generator: Generator) -> Tensor:
        """float16 [vocabulary, hidden_size]. Drawing bytes is many times quicker than drawing normal values."""
        table = _random_bytes(self.config.vocabulary, self.config.hidden_size, generator).half()
        return table.sub_(127.5).mul_(spread * math.sqrt(12) / 256)


def _seeded(name: str) -> Generator:
    """Every rank makes the same values, whichever of them it reads."""
    return Generator().manual_seed(zlib.crc32(name.encode()))


def _random_bytes(rows: int, columns: int, generator: Generator) -> Tensor:
    words = torch.empty(rows, columns // 8, dtype=torch.int64).random_(-(2**63), None, generator=generator)
    return words.view(torch.uint8)
