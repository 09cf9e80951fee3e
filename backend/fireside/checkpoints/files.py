"""Which files make up a checkpoint, and whether they are whole. No torch here."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath
from typing import Any

from fireside.errors import ModelError

INDEX = "model.safetensors.index.json"
USUAL_WEIGHTS = ("model.safetensors", INDEX)
FETCH_AGAIN = "Download it again."
TOKENIZERS = ("tokenizer.json", "tokenizer.model", "tekken.json")
QUANTIZATION_FILES = ("quantize_config.json", "quant_config.json", "quantization_config.json")
COMPANIONS = (
    "config.json",
    "generation_config.json",
    *QUANTIZATION_FILES,
    *TOKENIZERS,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
)

_SHARD = re.compile(r"(.+)-(\d{5})-of-(\d{5})(\.\w+)")
_NOT_A_MODEL = r"mmproj|(^|/)(\.|mtp-|dflash-|dspark-|imatrix)"
PICKLES = (".bin", ".pt", ".pth", ".ckpt")


def read_json(path: Path) -> dict[str, Any]:
    """The object in a file, which may be UTF-8 with or without a BOM, or UTF-16."""
    check_file(path)
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON ({error}). Mend it or download it again.") from None
    if not isinstance(content, dict):
        raise ModelError(f"{path} does not hold a JSON object. {FETCH_AGAIN}")
    return content


def check_file(path: Path) -> None:
    """Refuse what a broken download or a clone without Git LFS leaves behind."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except FileNotFoundError:
        raise ModelError(f"{path} is missing. {FETCH_AGAIN}") from None
    except OSError as error:
        raise ModelError(f"{path} cannot be read ({error.strerror}). Check it and its permissions.") from None
    if not start:
        raise ModelError(f"{path} is empty. {FETCH_AGAIN}")
    if start.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder.")


def shards_of(name: str) -> list[str]:
    """Every part of a split file, given any one of them."""
    match = _SHARD.fullmatch(name)
    if not match or not int(match[3]):
        return [name]
    return [f"{match[1]}-{part:05}-of-{match[3]}{match[4]}" for part in range(1, int(match[3]) + 1)]


def choose_weights(names: Collection[str], where: str) -> str:
    """Among the files of a folder or a repository, the one that holds, lists or begins the weights."""
    if "config.json" in names:
        for usual in USUAL_WEIGHTS:
            if usual in names:
                return usual
    safetensors, ggufs = (first_shards(names, suffix) for suffix in (".safetensors", ".gguf"))
    found = (safetensors or ggufs) if "config.json" in names else (ggufs or safetensors)
    if len(found) == 1:
        return found[0]
    if found:
        raise ModelError(f"{where} holds several models. Name one of its files: {', '.join(found)}.")
    if any(name.endswith(PICKLES) for name in names):
        raise refuse_pickle(where)
    raise ModelError(f"{where} holds no .safetensors or .gguf file. Name the folder of one model.")


def refuse_pickle(where: str) -> ModelError:
    return ModelError(
        f"{where} has only pickled weights, which can run code and are never loaded. "
        "Use a safetensors or GGUF copy of the model."
    )


def is_blob(path: Path) -> bool:
    """One of Ollama's files."""
    return bool(re.fullmatch(r"sha256-[0-9a-f]{64}", path.name))


def is_snapshot(folder: Path) -> bool:
    """One commit of a repository in the Hugging Face cache."""
    return folder.match("models--*/snapshots/*")


def is_gguf(path: Path) -> bool:
    return (path.suffix.lower() == ".gguf" or is_blob(path)) and not path.is_dir()


def weight_files(first: Path) -> list[Path]:
    """The files that `choose_weights`'s choice stands for."""
    if first.name != INDEX:
        return [first.with_name(name) for name in shards_of(first.name)]
    weight_map = read_json(first).get("weight_map")
    names = list(weight_map.values()) if isinstance(weight_map, dict) else []
    if not names or not all(isinstance(name, str) and re.fullmatch(r"[^/\\\0]+\.safetensors", name) for name in names):
        raise ModelError(f"{first} does not list the .safetensors files beside it. {FETCH_AGAIN}")
    return [first.with_name(name) for name in sorted(set(names))]


def disk_size(first: Path) -> int:
    """Of those files, which must be whole."""
    for path in (paths := weight_files(first)):
        check_file(path)
    return sum(path.stat().st_size for path in paths)


def identify(paths: Iterable[Path]) -> str:
    """A digest that changes when the files do, without reading gigabytes."""
    digest = hashlib.sha256()
    for path in paths:
        status = path.stat()
        digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
        with path.open("rb") as file:  # Some tools give every file the same time, so sample the content too.
            for sample in range(16):
                file.seek(status.st_size * sample // 16)
                digest.update(file.read(4096))
    return digest.hexdigest()


def is_companion(name: str) -> bool:
    """Projectors and draft models travel beside some GGUF models, and macOS leaves "._" twins on shared drives."""
    return bool(re.search(_NOT_A_MODEL, name))


def first_shards(names: Iterable[str], suffix: str) -> list[str]:
    return sorted({shards_of(name)[0] for name in names if name.endswith(suffix) and not is_companion(name)})


def choose_projectors(names: Collection[str], model: str) -> list[str]:
    """The mmproj files in a GGUF model's folder or above it that may be its own, the nearest and best first.

    One that is named after another of the models there is left out, since it might well have the right shape.
    """

    def subject(name: str) -> str:
        return re.sub(r"mmproj|model|gguf$|b?f(16|32)|q8_0|[\W_]", "", Path(name).name.lower())

    def is_for(projector: str, name: str) -> bool:
        return subject(projector) in subject(name)

    def rank(name: str) -> tuple[int, int, bool, str]:
        return -name.count("/"), -len(subject(name)) if is_for(name, model) else 1, "16" not in name, name

    models = first_shards(names, ".gguf")
    projectors = [
        name
        for name in names
        if re.fullmatch(r"(?!\.).*mmproj.*\.gguf", PurePosixPath(name).name)
        and PurePosixPath(name).parent in PurePosixPath(model).parents
        and (is_for(name, model) or not any(is_for(name, other) for other in models))
    ]
    return sorted(projectors, key=rank)


def choose_drafters(names: Iterable[str], model: str) -> list[str]:
    """The `mtp-` files in a GGUF model's own folder, the one that is named most like it first."""
    own = PurePosixPath(model)
    wanted = str(own.with_name(f"mtp-{own.name}")).lower()
    beside = [name for name in names if (path := PurePosixPath(name)).parent == own.parent and path.match("mtp-*.gguf")]
    return sorted(beside, key=lambda name: (SequenceMatcher(None, name.lower(), wanted).ratio(), name), reverse=True)
