"""Chat with a language model on your own computer.

with fireside.load("HuggingFaceTB/SmolLM2-1.7B-Instruct") as llm:
    print(llm.session().send("Hello"))
"""

from typing import TYPE_CHECKING

from fireside.errors import ContextLengthError, FiresideError, PictureError

if TYPE_CHECKING:
    from fireside.llm import LLM, Result, Session, Stream, load, plan

__version__ = "0.1.0"
__all__ = ["LLM", "ContextLengthError", "FiresideError", "PictureError", "Result", "Session", "Stream", "load", "plan"]


def __getattr__(name: str) -> object:
    """Imports the library on first use, so that `import fireside` loads no torch and touches no GPU."""
    if name not in __all__:
        raise AttributeError(f"module 'fireside' has no attribute {name!r}")
    from fireside import llm

    return getattr(llm, name)


def __dir__() -> list[str]:
    return __all__
