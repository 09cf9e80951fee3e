"""Why a document that is whole still cannot be read."""

from fireside.chat.errors import FormatError


class LockedError(FormatError):
    """It is encrypted."""


class ScanError(FormatError):
    """Its pages are pictures."""


def locked(name: str, lock: str = "a password") -> LockedError:
    return LockedError(f"{name} is locked with {lock}. Attach a copy that is not.")
