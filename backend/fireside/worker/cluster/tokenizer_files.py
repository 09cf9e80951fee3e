"""Brings a model's tokenizer and chat template from the machine that has the model. The weights stay there."""

import hashlib
import os
from pathlib import Path

from fireside.cache_folder import cache_folder
from fireside.checkpoints.files import is_gguf
from fireside.checkpoints.gguf_header import read_header
from fireside.errors import ModelError

_NAMES = ("*token*.json", "tekken.json", "tokenizer.model", "chat_template.*", "config.json", "generation_config.json")


def read_tokenizer_files(home: Path) -> dict[str, bytes]:
    """By their paths from `home`. Of a GGUF file, which is its own home, only the header is taken."""
    if is_gguf(home):
        end = min((tensor.start for tensor in read_header(home).tensors.values()), default=-1)
        with home.open("rb") as file:
            return {".": file.read(end)}
    return {path.name: path.read_bytes() for name in _NAMES for path in sorted(home.glob(name)) if path.is_file()}


def save_tokenizer_files(home: Path, files: dict[str, bytes]) -> Path:
    """Returns the copy's home. It ends as the original does, because a chat format may be guessed from the name."""
    digest = hashlib.sha256(b"".join(name.encode() + content for name, content in sorted(files.items())))
    depth = 3 if home.parent.name == "snapshots" else 1
    copy = cache_folder().joinpath("tokenizers", digest.hexdigest()[:16], *home.parts[1:][-depth:])
    try:
        for name, content in files.items():
            path = copy / Path(name).name
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f"{os.getpid()}.tmp")
            draft.write_bytes(content)
            draft.replace(path)
    except OSError as error:
        raise ModelError(
            f"The tokenizer cannot be kept in {copy} ({error.strerror}). Set FIRESIDE_CACHE_DIR to another folder."
        ) from None
    return copy
