"""Reads a model's small text files, with errors that name the file."""

import json
from pathlib import Path
from typing import TypeVar

import msgspec

from fireside.checkpoints.files import check_file
from fireside.errors import ModelError
from fireside.invalid_value import explain

Shape = TypeVar("Shape")


def folder_of(path: Path) -> Path:
    """A model is named by its folder, or by a file of weights in it."""
    return path if path.is_dir() else path.parent


def damaged(path: Path, problem: object) -> ModelError:
    return ModelError(f"{path} cannot be read ({' '.join(str(problem).split())[:200]}). Download it again.")


def read_bytes(path: Path) -> bytes:
    check_file(path)
    return path.read_bytes()


def read_text(path: Path) -> str:
    content = read_bytes(path)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise damaged(path, "it is not UTF-8 text") from None


def read_json(path: Path, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(read_text(path), type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise damaged(path, explain(error)) from None


def read_optional_json(path: Path, shape: type[Shape]) -> Shape:
    """A missing file reads as one that sets nothing."""
    return read_json(path, shape) if path.exists() else shape()
