"""Where things that can be made again are kept: quantised weights and compiled kernels."""

import os
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "FIRESIDE_CACHE_DIR"


def cache_folder() -> Path:
    return Path(
        os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("fireside", appauthor=False)
    ).expanduser()
