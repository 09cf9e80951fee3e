"""Why a change to a conversation can be refused."""

from fireside.errors import FiresideError

OWN_FAULT = "Fireside met an error of its own. The terminal has the details."


class NotFoundError(FiresideError):
    """There is no such thing, or it belongs to someone else."""


class ConflictError(FiresideError):
    """What was asked cannot be done in the present state."""


class TooLargeError(FiresideError):
    """An input is past a stated limit."""


class FormatError(FiresideError):
    """A file is not what it should be."""


class StorageError(FiresideError):
    """The data folder or its database cannot be read or written."""


class BusyError(FiresideError):
    """It will be possible after a while."""

    def __init__(self, message: str, retry_seconds: int) -> None:
        super().__init__(message)
        self.retry_seconds = retry_seconds


class DailyLimitError(BusyError):
    """The person has had all their replies for today."""
