"""Chat with a language model on your own computer."""

from fireside.errors import FiresideError

__all__ = ["FiresideError"]
