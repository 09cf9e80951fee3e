"""Errors that a user can mend. Each message is one line that names the cause and the mend."""

import difflib
import signal
import sys
from collections.abc import Iterable

CLOSED = "The model has been closed. Load it again."
TEXT_ONLY = "This model cannot see pictures. Leave them out, or load one that can, such as Qwen3.5 or Gemma 4."


class FiresideError(Exception):
    """The base of every error that a user can mend."""


class OptionError(FiresideError, ValueError):
    """An option or setting is unknown or out of range."""


class ModelError(FiresideError):
    """A model cannot be found, fetched or read."""

    def __str__(self) -> str:
        """It quotes a stranger's files, whose line breaks and escape codes must not reach a terminal."""
        return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in super().__str__())


class DeviceError(FiresideError):
    """A device is missing, unusable or has too little memory."""


class ContextLengthError(FiresideError):
    """A prompt does not fit the model's context."""


class PictureError(FiresideError):
    """A picture cannot be read, or the model cannot see it."""


# How a server names these to the library, which raises them again.
CODES = {"context_length": ContextLengthError, "picture": PictureError, "model": ModelError, "invalid": OptionError}


def describe_failure(error: Exception) -> str:
    """What to tell a user of an error in loading or running a model."""
    if isinstance(error, FiresideError):
        return str(error)
    if type(error).__name__ in ("MemoryError", "OutOfMemoryError"):  # the second is torch's
        return "The device ran out of memory. Lower --prefill-chunk or --cache-tokens, or close other programs."
    return f"The model failed with {type(error).__name__}: {str(error).partition(chr(10))[0]}. Load it again."


def describe_exit(status: int) -> str:
    """How a child process ended, to follow its name in a sentence."""
    if sys.platform != "win32" and status == -signal.SIGKILL:
        return "was killed, perhaps for want of memory"
    return f"exited with status {status}" if status >= 0 else f"ended on a signal ({signal.strsignal(-status)})"


def suggest(name: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the nearest known one, or else all of them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(choices)}."
