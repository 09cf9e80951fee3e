"""A folder is imported as a ZIP of those of its files that could hold anything."""

import os
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import IO

from fireside.chat.errors import FormatError
from fireside.chat.transfer.files import check_size, is_ignored
from fireside.chat.transfer.user_folder import paths as user_folder

_IMPORTED = re.compile(r".*\.(jsonl?|lorebook|png|charx)", re.IGNORECASE | re.DOTALL)


def select(name: str, paths: Collection[str]) -> list[str]:
    """`paths` have `/` between their parts."""
    paths = [path for path in paths if not is_ignored(path)]
    root = user_folder.find_root(name, paths)
    chosen = [
        path for path in paths if (_IMPORTED.fullmatch(path) if root is None else user_folder.is_wanted(root, path))
    ]
    if not chosen:
        raise FormatError(f"{name} holds no file that could be imported. Choose another folder.")
    return chosen


def write_zip(folder: Path, target: IO[bytes]) -> None:
    paths = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not (name.startswith(".") or name == "node_modules")]
        paths += [Path(parent, name).relative_to(folder).as_posix() for name in names]
    chosen = sorted(select(str(folder), paths))
    check_size(str(folder), sum((folder / path).stat().st_size for path in chosen))
    with zipfile.ZipFile(target, "w") as bundle:
        for path in chosen:
            bundle.writestr(path.encode(errors="replace").decode(), (folder / path).read_bytes())
