"""The tensors of one or more safetensors files, by name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fireside.checkpoints.files import FETCH_AGAIN, check_file
from fireside.errors import ModelError

FLOATS = ("F16", "BF16", "F32")
INTEGERS = ("I32", "I64", "I16", "I8", "U8")

# Where multimodal checkpoints keep their language model.
_PREFIXES = {
    "language_model.model.": "model.",
    "model.language_model.": "model.",
    "model.text_model.": "model.",
    "language_model.lm_": "lm_",
}


class TensorFiles:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.where = str(paths[0] if len(paths) == 1 else paths[0].parent)
        self._places: dict[str, tuple[Path, Any, str]] = {}
        for path in paths:
            # Read rather than mapped, since mapped pages would stay resident beside their packed copies.
            file = _open(path, "pread")
            self._places |= {text_model_name(stored): (path, file, stored) for stored in file.keys()}  # noqa: SIM118

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def names(self) -> list[str]:
        return list(self._places)

    def dtype(self, name: str) -> str | None:
        """None if there is no such tensor."""
        if name not in self:
            return None
        _, file, stored = self._places[name]
        return str(file.get_slice(stored).get_dtype())

    def shape(self, name: str, dtypes: Sequence[str] = FLOATS) -> tuple[int, ...]:
        if name not in self:
            raise self.fault(f"has no tensor {name}")
        _, file, stored = self._places[name]
        header = file.get_slice(stored)
        if header.get_dtype() not in dtypes:
            raise ModelError(
                f"{self.where} stores {name} as {header.get_dtype()}, not {' or '.join(dtypes)}. "
                "Choose an unquantised, GPTQ, AWQ, FP8 or GGUF copy of the model."
            )
        return tuple(header.get_shape())

    def expect(self, name: str, shape: tuple[int, ...], dtypes: Sequence[str] = FLOATS) -> None:
        if (found := self.shape(name, dtypes)) != shape:
            raise self.fault(f"has {name} of shape {list(found)} where {list(shape)} is expected")

    def read(self, name: str) -> Tensor:
        path, file, stored = self._places[name]
        try:
            tensor: Tensor = file.get_tensor(stored)
        except (SafetensorError, OSError) as error:
            raise ModelError(f"{path} cannot be read ({error}). {FETCH_AGAIN}") from None
        return tensor

    def map(self, name: str) -> Tensor:
        """A view of the file, which takes memory only where it is touched."""
        path, _, stored = self._places[name]
        tensor: Tensor = _open(path, "mmap").get_tensor(stored)
        return tensor

    def fault(self, problem: str) -> ModelError:
        return ModelError(f"{self.where} {problem}. Check that its config belongs to it, or download both again.")


def to_16_bits(values: Tensor) -> Tensor:
    if values.dtype in (torch.float16, torch.bfloat16):
        return values
    low, high = values.aminmax()
    return values.to(torch.float16 if max(-low.item(), high.item()) <= 65504 else torch.bfloat16)


def _open(path: Path, backend: str) -> Any:
    check_file(path)
    try:
        return safe_open(path, "pt", backend=backend)
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{path} is cut short or damaged ({error}). {FETCH_AGAIN}") from None


def text_model_name(stored: str) -> str:
    """What a checkpoint of the text model alone would call a tensor."""
    for prefix, plain in _PREFIXES.items():
        if stored.startswith(prefix):
            return plain + stored.removeprefix(prefix)
    return stored
