"""Refusals that several readers share."""

from fireside.chat.errors import FormatError


def locked(name: str, lock: str = "a password") -> FormatError:
    return FormatError(f"{name} is locked with {lock}. Attach a copy that is not.")
