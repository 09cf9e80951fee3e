"""Reads and edits a checkpoint's files."""

import json

from safetensors.torch import load_file, save_file

from fireside.loader.opening import open_checkpoint


def edit_config(folder, **changes):
    """A value of `...` removes the key."""
    content = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({key: value for key, value in content.items() if value is not ...}))


def stored_matrices(folder):
    """By their names in the file."""
    return {matrix.name: matrix for matrix in open_checkpoint(folder / "model.safetensors")[1].matrices.values()}


def read_tensors(folder):
    return {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}


def edit_tensors(folder, changes):
    """A value of None removes the tensor."""
    tensors = read_tensors(folder) | changes
    kept = {name: tensor.contiguous() for name, tensor in tensors.items() if tensor is not None}
    save_file(kept, folder / "model.safetensors", {"format": "pt"})
