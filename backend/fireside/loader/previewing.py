"""What the models of a Hugging Face repository would take on this computer, before any is downloaded. No torch here."""

import contextlib
import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from fireside.checkpoints.files import INDEX, QUANTIZATION_FILES, first_shards, shards_of, weight_files
from fireside.checkpoints.gguf_header import PEEK_BYTES, GgufHeader
from fireside.checkpoints.hub import find_cached
from fireside.checkpoints.hub_client import GatedError, check_layout, check_parts, explained
from fireside.checkpoints.hub_id import USUAL_VARIANT, HubId
from fireside.checkpoints.hub_search import HubModel, Repository, search_hub
from fireside.checkpoints.quantization_config import check_quantization
from fireside.errors import ModelError
from fireside.loader.estimating import file_needs, place, rough_needs, with_tower
from fireside.loader.fetching import companions
from fireside.loader.hub_info import FilePreview, HubResult
from fireside.model.families import all_families, read_gguf_config
from fireside.model.vision.finding import read_projector
from fireside.options import ModelOptions
from fireside.placement.estimate import MemoryEstimate
from fireside.placement.speed import Rates, reads_of, tokens_per_second

_MOST_MODELS = 6  # whose headers are read for one repository, at some 10 MB each
_QUANTISATION = re.compile(r"(?<![a-z0-9])(UD-)?([IT]?Q\d\w*|B?FP?(16|32)|(MX|NV)FP4\w*)|-\d+-of-\d+", re.IGNORECASE)
_WRAPPERS = ("idefics3", "smolvlm")  # of a Llama, which a search does not say
_UNREAD_FORMATS = {"mlx", "exl2", "exl3", "bitsandbytes"}


def search(words: str) -> list[HubResult]:
    return sorted(map(_result, search_hub(words)), key=lambda found: not found.runs)


def preview(
    wanted: HubId, options: ModelOptions, free_bytes: Mapping[str, int], rates: Rates
) -> tuple[list[FilePreview], bool]:
    """Also returns whether it is gated and no token here opens it, in which case only the sizes are known.

    One header stands for all the quantisations of a model, scaled by their sizes.
    """
    with explained(wanted):
        files = _Files(wanted, options)
    found, locked = [], False
    for index, group in enumerate(files.groups()):
        problem, needs = None, {}
        try:
            if index < _MOST_MODELS and not locked:
                with explained(wanted):
                    needs = files.read_needs(group)
        except GatedError:
            locked = True
        except ModelError as error:
            problem = str(error)
        for name in group:
            each = files.describe(name, problem)
            if name in needs and not each.problem:
                placed = place(needs[name], options, free_bytes)
                speed = tokens_per_second(reads_of(needs[name], placed.plan), rates) if placed.plan else None
                each = replace(each, needs_bytes=placed.needs_bytes, plan=placed.plan, tokens_per_second=speed)
            found.append(each)
    return sorted(found, key=lambda each: each.bytes), locked


class _Files:
    """The models of a repository, each under the name of its first file."""

    def __init__(self, wanted: HubId, options: ModelOptions) -> None:
        self._wanted, self._options = wanted._replace(variant=None), options
        self._repository = Repository.open(wanted)
        self._sizes = self._repository.sizes
        self._companions: dict[str, list[str]] = {}
        self._indexed = [name for name in self._sizes if re.fullmatch(r"model-.*\.safetensors", name)]

    def groups(self) -> list[list[str]]:
        """The quantisations of each model. The first has the header to read: a usual one, and not the floats."""
        groups = defaultdict(list)
        ggufs = first_shards(self._sizes, ".gguf")
        for name in sorted(ggufs, key=lambda name: (USUAL_VARIANT not in name.upper(), self._size(name))):
            groups[_QUANTISATION.sub("", PurePosixPath(name).name).lower()].append(name)
        try:
            usual = self._wanted.choose(self._sizes)
        except ModelError:
            if not groups:
                raise
            return list(groups.values())
        return [*([] if usual in ggufs else [[usual]]), *groups.values()]

    def read_needs(self, group: list[str]) -> dict[str, MemoryEstimate]:
        return self._gguf_needs(group) if group[0].endswith(".gguf") else {group[0]: self._folder_needs(group[0])}

    def describe(self, name: str, problem: str | None) -> FilePreview:
        # Where there are GGUF files, the plain id may mean one of them even beside safetensors.
        hub_id = self._wanted._replace(variant=name) if first_shards(self._sizes, ".gguf") else self._wanted
        beside = self._companions.get(name, [])
        try:
            check_parts(hub_id.repo, self._parts(name), self._sizes)
        except ModelError as error:
            problem = str(error)
        return FilePreview(
            model=str(hub_id),
            name=re.sub(r"-\d+-of-\d+|\.index\.json$", "", PurePosixPath(name).name),
            bytes=self._size(name) + sum(self._sizes[each] for each in beside),
            companions=beside,
            downloaded=bool(find_cached(hub_id)),
            problem=problem,
        )

    def _gguf_needs(self, group: list[str]) -> dict[str, MemoryEstimate]:
        read_headers, sample = cache(self._repository.read_headers), group[0]
        check_parts(self._wanted.repo, self._parts(sample), self._sizes)
        header = read_headers(sample)
        # The values of these lie far into the file, and change nothing about its memory.
        tensors = {name: tensor for name, tensor in header.tensors.items() if not name.startswith("rope_")}
        family, needs = read_gguf_config(GgufHeader(header.metadata, tensors), sample), {}
        for name in group:
            size = self._size(name)
            own = rough_needs(family, tensors, size, self._options, size / (self._size(sample) or 1))
            self._companions[name] = companions(self._sizes, name, family.gguf_architecture)
            for projector in (each for each in self._companions[name] if "mmproj" in each and self._options.vision):
                with contextlib.suppress(ValueError, TypeError, LookupError, ModelError):  # it would run without
                    own = with_tower(own, read_projector(read_headers(projector), header.metadata, own.config))
            needs[name] = own
        return needs

    def _folder_needs(self, first: str) -> MemoryEstimate:
        repo = self._wanted.repo
        check_layout(repo, first, self._sizes)
        with tempfile.TemporaryDirectory() as folder:
            for name in {"config.json", "preprocessor_config.json", INDEX, *QUANTIZATION_FILES} & self._sizes.keys():
                Path(folder, name).write_bytes(self._repository.read(name))
            try:
                if first == INDEX:
                    self._indexed = [path.name for path in weight_files(Path(folder, INDEX))]
                check_parts(repo, parts := self._parts(first), self._sizes)
                check_quantization(Path(folder), self._repository.read(parts[0], PEEK_BYTES), repo)
                return file_needs(Path(folder, INDEX), self._size(first), self._options)
            except ModelError as error:
                raise ModelError(str(error).replace(folder, repo)) from None

    def _parts(self, first: str) -> list[str]:
        return self._indexed if first == INDEX else shards_of(first)

    def _size(self, first: str) -> int:
        return sum(self._sizes.get(name, 0) for name in self._parts(first))


def _result(found: HubModel) -> HubResult:
    families, model_type = all_families(), found.config and found.config.model_type
    kind = "gguf" if found.gguf else next((tag for tag in ("gguf", "safetensors") if tag in found.tags), None)
    if kind == "gguf":
        architecture = found.gguf and found.gguf.architecture  # which may be that of a projector
        runs = architecture in (None, "clip", *(family.gguf_architecture for family in families))
    else:
        known = (*_WRAPPERS, *(name for family in families for name in family.model_types))
        runs = bool(kind) and str(model_type).removesuffix("_text") in known and _UNREAD_FORMATS.isdisjoint(found.tags)
    return HubResult(found.id, found.downloads, bool(found.gated), kind, runs)
