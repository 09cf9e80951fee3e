"""Chat with a language model on your own computer.

with fireside.load("HuggingFaceTB/SmolLM2-1.7B-Instruct") as llm:
    print(llm.session().send("Hello"))
"""

import importlib
from typing import TYPE_CHECKING

from fireside.errors import ContextLengthError, FiresideError, PictureError

if TYPE_CHECKING:
    from fireside.llm.local import load, plan
    from fireside.llm.model import LLM
    from fireside.llm.remote import connect
    from fireside.llm.results import Result, Stream
    from fireside.llm.session import Session

__version__ = "0.2.0"
__all__ = [
    "LLM",
    "ContextLengthError",
    "FiresideError",
    "PictureError",
    "Result",
    "Session",
    "Stream",
    "connect",
    "load",
    "plan",
]
_MODULES = {"LLM": "model", "Result": "results", "Stream": "results", "Session": "session", "connect": "remote"}


def __getattr__(name: str) -> object:
    """Imports the library on first use, and torch only for `load` and `plan`."""
    if name not in __all__:
        raise AttributeError(f"module 'fireside' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fireside.llm.{_MODULES.get(name, 'local')}"), name)


def __dir__() -> list[str]:
    return __all__
