"""Errors that a user can mend. Each message is one line that names the cause and the mend."""

import difflib
from collections.abc import Iterable


class FiresideError(Exception):
    """The base of every error that a user can mend."""


class OptionError(FiresideError, ValueError):
    """An option or setting is unknown or out of range."""


class ModelError(FiresideError):
    """A model cannot be found, fetched or read."""


class DeviceError(FiresideError):
    """A device is missing, unusable or has too little memory."""


class ContextLengthError(FiresideError):
    """A prompt does not fit the model's context."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the nearest known one, or else all of them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(choices)}."
