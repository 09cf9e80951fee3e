"""How safetensors files are quantised, and whether that is a format that can be read. No torch here."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fireside.checkpoints.files import QUANTIZATION_FILES, read_json
from fireside.errors import ModelError

_WHAT_WORKS = "Choose an unquantised, GPTQ, AWQ, W4A16, W8A16, FP8, NVFP4 or GGUF copy of the model."
_FLOAT_METHODS = ("fp8", "fbgemm_fp8", "modelopt", "modelopt_fp4")
_COMPRESSED_LAYOUTS = (
    "pack-quantized",
    "float-quantized",
    "naive-quantized",
    "nvfp4-pack-quantized",
    "mixed-precision",
)


def read_quantization_settings(folder: Path) -> dict[str, Any]:
    config = read_json(folder / "config.json")
    inside = config.get("quantization_config") or config.get("compression_config")
    beside = next((read_json(folder / name) for name in QUANTIZATION_FILES if (folder / name).exists()), {})
    return (inside if isinstance(inside, dict) else {}) | beside


def check_quantization(folder: Path, start: bytes, where: str) -> None:
    """By the configuration in `folder` and the first bytes of the weights, which name the first few hundred tensors."""
    tensors = re.findall(r'"([\w.]+)":\s*\{', start.decode("latin-1"))
    QuantizationConfig(read_quantization_settings(folder), tensors, where)


class QuantizationConfig:
    def __init__(self, settings: Mapping[str, Any], tensors: Iterable[str], where: str) -> None:
        """Refuses a format that cannot be read. Where `settings` names none, the names of the tensors tell."""
        self.settings, self._where = settings, where
        self.layout = str(self.get("checkpoint_format", "format", "version") or "").lower()
        self.format = self._recognize(tensors)

    def _recognize(self, tensors: Iterable[str]) -> str:
        suffixes = {name.rpartition(".")[2] for name in tensors}
        method = str(self.get("quant_method", "method") or "").lower()
        if method == "auto-round":  # Its own packing is refused; these two are the usual ones under its name.
            packing = self.get("packing_format")
            method = {"auto_round:auto_gptq": "gptq", "auto_round:auto_awq": "awq"}.get(str(packing), method)
        elif not method and "qweight" in suffixes:
            method = "awq" if "zero_point" in self.settings or self.layout == "gemm" else "gptq"
        elif method in ("", "mxfp4"):
            signs = {"weight_packed": "compressed-tensors", "q_weight": "exl2", "trellis": "exl3", "biases": "MLX"}
            method = next((signs[suffix] for suffix in signs if suffix in suffixes), "safetensors")

        if method == "gptq":
            layout = "marlin" if self.settings.get("is_marlin_format") else self.layout
            if not re.fullmatch(r"gptq(_v2)?|[\d.]*", layout):
                raise self.refusal(f"GPTQ in the {layout} layout")
            if self.settings.get("pack_dtype", "int32") != "int32":
                raise self.refusal(f"GPTQ packed into {self.settings['pack_dtype']}")
        elif method == "awq":
            if not re.fullmatch(r"gemm|[\d.]*", self.layout):
                raise self.refusal(f"AWQ in the {self.layout} layout")
            if (bits := self.get("bits", "w_bit", "wbits")) not in (4, None):
                raise self.refusal(f"AWQ at {bits} bits")
        elif method == "compressed-tensors":
            self._check_compressed()
        elif method not in ("safetensors", *_FLOAT_METHODS):
            raise self.refusal(method)
        if "pre_quant_scale" in suffixes:
            raise self.refusal("ModelOpt's AWQ")
        if suffixes & {"weight_scale_2", "weight_global_scale"}:
            return "nvfp4"
        if suffixes & {"weight_scale", "weight_scale_inv"} and "weight_packed" not in suffixes:
            return "fp8"
        return method if suffixes & {"qweight", "weight_packed"} else "safetensors"

    def _check_compressed(self) -> None:
        if self.layout not in ("", *_COMPRESSED_LAYOUTS):
            raise self.refusal(f"compressed-tensors in the {self.layout} layout")
        if self.settings.get("transform_config"):
            raise self.refusal("compressed-tensors with transforms")
        schemes = self.settings.get("config_groups")
        for scheme in schemes.values() if isinstance(schemes, dict) else ():
            weights = scheme.get("weights") if isinstance(scheme, dict) else None
            if not isinstance(weights, dict) or (weights.get("type") != "float" and scheme.get("input_activations")):
                raise self.refusal("compressed-tensors with integer activations")
            if weights.get("block_structure"):
                self.settings = {"weight_block_size": weights["block_structure"], **self.settings}
            if weights.get("group_size"):
                self.settings = {"group_size": weights["group_size"], **self.settings}

    def get(self, *spellings: str) -> Any:
        return next((self.settings[key] for key in spellings if self.settings.get(key) is not None), None)

    def refusal(self, kind: str) -> ModelError:
        return ModelError(f"{self._where} is quantised as {kind}, which Fireside does not read. {_WHAT_WORKS}")
