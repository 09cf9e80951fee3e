"""Why a tool server gave no answer."""

from fireside.errors import FiresideError


class ToolError(FiresideError):
    """Anyone in the conversation reads its message. Only the owner sees `detail`, which may hold a secret."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class AbandonedError(FiresideError):
    """The wait was ended by Stop, or by Fireside's own end."""
