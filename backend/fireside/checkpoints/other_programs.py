"""Where LM Studio, llama.cpp and Ollama keep their models. Nothing is written there."""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from fireside.checkpoints.files import read_json
from fireside.errors import ModelError

SWITCH = "FIRESIDE_OTHER_PROGRAMS"  # "off" keeps Fireside out of their folders

_OLLAMA_SERVICE = Path("/usr/share/ollama/.ollama/models")  # as its installer for Linux sets it up


def model_folders() -> dict[str, Path]:
    """By the program's name, those that hold models as plain files."""
    if _is_off():
        return {}
    llama_cpp = os.environ.get("LLAMA_CACHE") or platformdirs.user_cache_dir("llama.cpp", False, opinion=False)
    return {"LM Studio": _lm_studio(), "llama.cpp": Path(llama_cpp).absolute()}


def ollama_stores() -> list[Path]:
    if _is_off():
        return []
    if chosen := os.environ.get("OLLAMA_MODELS"):
        return [Path(chosen).absolute()]
    return [_home() / ".ollama" / "models", _OLLAMA_SERVICE]


def _home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111  (Path's raises for a container's user who has none)


def _is_off() -> bool:
    return os.environ.get(SWITCH) == "off"


def _lm_studio() -> Path:
    earlier = _home() / ".cache" / "lm-studio"
    home = earlier if os.path.isdir(earlier) else _home() / ".lmstudio"  # noqa: PTH112  (Path's may raise)
    with suppress(OSError, UnicodeError):
        home = Path((_home() / ".lmstudio-home-pointer").read_text("utf-8-sig").strip() or home)
    with suppress(ModelError):
        if (chosen := read_json(home / "settings.json").get("downloadsFolder")) and isinstance(chosen, str):
            return Path(chosen).absolute()
    return home / "models"
