"""Random 4-bit models in the shapes of real ones, for measuring speed and memory without a download."""

import math

import msgspec
import torch
from torch import Tensor

from fireside.errors import OptionError, suggest
from fireside.kernels.select import select_kernels
from fireside.kernels.weights import GROUP_SIZES, DenseWeight, QuantizedWeight
from fireside.model.checkpoint import HEAD, StoredMatrix
from fireside.model.config import ModelConfig, Rope
from fireside.model.decoder import Decoder
from fireside.model.info import ModelInfo
from fireside.model.loading import load_checkpoint
from fireside.model.options import ModelOptions
from fireside.progress import OnProgress, ignore_progress

SHAPES = {
    # layers, hidden size, inner size, heads, key-value heads, head size, vocabulary, context
    "llama-7b": ModelConfig(32, 4096, 11008, 32, 32, 128, 32000, 4096),
    "llama3-8b": ModelConfig(32, 4096, 14336, 32, 8, 128, 128256, 8192, rope=Rope(rope_theta=500_000.0)),
    "llama-13b": ModelConfig(40, 5120, 13824, 40, 40, 128, 32000, 4096),
    "tiny": ModelConfig(2, 256, 512, 4, 2, 64, 512, 4096),
}

# At temperature 0.8, this leaves a few likely tokens and a long tail, as a real model does.
_LOGIT_SPREAD = 3.0
_CODE_SPREAD = math.sqrt((16**2 - 1) / 12)  # of codes drawn evenly from 0 to 15


def load_synthetic(
    shape: str,
    options: ModelOptions,
    *,
    group_size: int = 128,
    act_order: bool = False,
    on_progress: OnProgress = ignore_progress,
) -> tuple[Decoder, ModelInfo]:
    """As `load_model` would give for an asymmetric GPTQ file with a 16-bit head. There is no tokenizer."""
    if shape not in SHAPES:
        raise OptionError(f"Unknown shape {shape!r}. {suggest(shape, SHAPES)}")
    if group_size not in GROUP_SIZES:
        raise OptionError(f"The group size must be one of {', '.join(map(str, GROUP_SIZES))}, not {group_size}.")
    kernels, notes = select_kernels(options.device, options.kernels, options.threads)
    checkpoint = SyntheticCheckpoint(SHAPES[shape], group_size, act_order)
    decoder, info = load_checkpoint(checkpoint, kernels, options, on_progress)
    return decoder, msgspec.structs.replace(info, name=f"synthetic {shape}", notes=notes + info.notes)


class SyntheticCheckpoint:
    """See `fireside.model.checkpoint.Checkpoint`. Every layer holds a copy of the same random values."""

    format = "gptq"

    def __init__(self, config: ModelConfig, group_size: int, act_order: bool) -> None:
        self.config = config
        self.identity = f"synthetic {group_size} {act_order}"
        self.notes: list[str] = []
        self._group_size, self._act_order = group_size, act_order
        self._generator = torch.Generator().manual_seed(0)
        self._made: dict[str, QuantizedWeight] = {}

    def matrix(self, name: str, outputs: int, inputs: int) -> StoredMatrix:
        if name == HEAD:
            return StoredMatrix(lambda: DenseWeight(self._table(_LOGIT_SPREAD / inputs**0.5)), 2 * outputs * inputs)
        role = name.rpartition(".")[2]

        def read() -> QuantizedWeight:
            if role not in self._made:
                self._made[role] = self._quantized(outputs, inputs)
            made = self._made[role]
            # The reference kernels keep what they are given, and a shared layer would sit in the processor's cache.
            parts = {field: part.clone() for field, part in vars(made).items() if isinstance(part, Tensor)}
            return QuantizedWeight(made.bits, made.group_size, made.inputs, **parts)

        nbytes = outputs * inputs // 2 + 4 * outputs * inputs // self._group_size
        return StoredMatrix(read, nbytes, 4, self._group_size, self._act_order)

    def norm(self, name: str, size: int) -> Tensor:
        return 1 + 0.1 * torch.randn(size, generator=self._generator)

    def embedding(self) -> Tensor:
        return self._table(1.0)

    def _quantized(self, outputs: int, inputs: int) -> QuantizedWeight:
        """A matrix that keeps the size of its input, with no mean that could pile up over the layers."""
        groups = (outputs, inputs // self._group_size)
        scales = (0.75 + 0.5 * torch.rand(groups, generator=self._generator)) / (_CODE_SPREAD * inputs**0.5)
        zeros = torch.randint(7, 9, groups, generator=self._generator)
        # As in real files, matrices that share an input share an order.
        order = torch.randperm(inputs, generator=torch.Generator().manual_seed(inputs), dtype=torch.int32)
        return QuantizedWeight(
            bits=4,
            group_size=self._group_size,
            inputs=inputs,
            codes=self._random_bytes(outputs, inputs // 2),
            scales=scales.half(),
            offsets=(scales * (8 - zeros)).half(),
            order=order if self._act_order else None,
        )

    def _table(self, spread: float) -> Tensor:
        """float16 [vocabulary, hidden_size]. Drawing bytes is many times quicker than drawing normal values."""
        table = self._random_bytes(self.config.vocabulary, self.config.hidden_size).half()
        return table.sub_(127.5).mul_(spread * math.sqrt(12) / 256)

    def _random_bytes(self, rows: int, columns: int) -> Tensor:
        words = torch.empty(rows, columns // 8, dtype=torch.int64).random_(-(2**63), None, generator=self._generator)
        return words.view(torch.uint8)
