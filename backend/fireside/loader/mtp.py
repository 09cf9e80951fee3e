"""Finds a model's multi-token prediction layers: in its own file, or in an `mtp-` file beside that."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fireside.checkpoints.files import choose_drafters, is_gguf, read_json
from fireside.checkpoints.folder import SafetensorsReader
from fireside.checkpoints.gguf import GgufReader
from fireside.checkpoints.gguf_header import read_headers
from fireside.checkpoints.reader import StoredMatrix, TensorReader
from fireside.checkpoints.source import find_weights
from fireside.errors import ModelError
from fireside.kernels.weights import DenseWeight, Weight, take_rows
from fireside.loader.quantize_on_load import LoadTimeQuantizer
from fireside.model.checkpoint import Checkpoint, bind
from fireside.model.config import HEAD, ModelConfig, MtpConfig
from fireside.model.families.base import Described, Family, GgufModel, Names
from fireside.options import ModelOptions
from fireside.quantization.rtn import quantize, quantized_bytes


def find_mtp(
    family: Family, target: ModelConfig, weights: Path, options: ModelOptions, notes: list[str]
) -> Checkpoint | None:
    """The model runs without them, so damaged ones only add to `notes`."""
    if options.draft:
        named = _named_drafter(options.draft)
        if named and not (found := _open(family, target, named, options)):
            raise ModelError(f"{named} cannot draft for {weights.name}. Choose the one that was made for this model.")
        return found if named else None

    drafters = choose_drafters((path.name for path in weights.parent.glob("*.gguf")), weights.name)
    faults = []
    for path in (weights, *map(weights.with_name, drafters)):
        try:
            if found := _open(family, target, path, options):
                return found
        except ModelError as error:
            faults.append(f"Multi-token prediction is off: {error}")
    notes += faults[:1]
    return None


def with_short_head(mtp: Checkpoint, target: Checkpoint) -> Checkpoint:
    """Most of a draft's time is the head's, and a draft is only a guess, so 16 bits are rounded to 4."""
    assert isinstance(mtp.config, MtpConfig)
    if not (rows := mtp.config.short_vocabulary):
        return mtp
    whole = target.matrices[HEAD]

    def read() -> Weight:
        weight = take_rows(whole.read(), slice(rows))
        return quantize(weight, 4) if isinstance(weight, DenseWeight) else weight

    nbytes = whole.nbytes * rows // target.config.vocabulary
    if whole.bits >= 16:
        nbytes = quantized_bytes(rows, target.config.hidden_size, 4)
    return replace(mtp, matrices=mtp.matrices | {HEAD: StoredMatrix(whole.name, read, nbytes)})


def _named_drafter(draft: str) -> Path | None:
    """None for a whole model."""
    with suppress(ModelError):  # which loading it as one then reports
        path = find_weights(draft)
        if path.name.startswith("mtp-") or _read(path)[1].architecture.endswith("assistant"):
            return path
    return None


def _open(family: Family, target: ModelConfig, path: Path, options: ModelOptions) -> Checkpoint | None:
    reader, described = _read(path)
    layout = family.mtp_layout(target, described)
    if not layout or Names(layout, reader.format == "gguf").find("input", None, reader).source.name not in reader:
        return None
    found = bind(layout, reader)
    return found if options.bits == 16 or found.is_quantized else LoadTimeQuantizer(found, 8, path).checkpoint


def _read(path: Path) -> tuple[TensorReader, Described]:
    if is_gguf(path):
        file = GgufModel(header := read_headers(path))
        return GgufReader(path, header), Described(str(file.architecture), file, str(path))
    content = read_json(config := path.with_name("config.json"))
    return SafetensorsReader(path), Described(str(content.get("model_type")), content, str(config))
