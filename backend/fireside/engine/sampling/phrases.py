"""Keeps banned phrases out of a reply by going back to where one began and taking another token there."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate


class BannedPhrases:
    """Works on bytes, so that a phrase is found however it is cut into tokens. Case is ignored."""

    def __init__(self, phrases: Sequence[str], token_bytes: Callable[[int], bytes]) -> None:
        # bytes.lower knows only ASCII, so other scripts are covered by listing their usual cases.
        cases = (str, str.lower, str.upper, str.title, str.capitalize)
        self._phrases = sorted(
            {case(phrase).encode(errors="ignore").lower() for phrase in phrases for case in cases} - {b""}
        )
        self._token_bytes = token_bytes
        self._bans: dict[int, list[int]] = {}

    def banned_at(self, position: int) -> list[int]:
        return self._bans.get(position, [])

    def find(self, tokens: list[int], start: int) -> int | None:
        """Where a phrase begins in `tokens[start:]`, if one does. The token there is banned from that position."""
        text, ends = self._spell(tokens[start:])
        found = [offset for phrase in self._phrases if (offset := text.find(phrase)) >= 0]
        if not found:
            return None
        position = start + bisect_right(ends, min(found))
        self._bans = {earlier: banned for earlier, banned in self._bans.items() if earlier <= position}
        self._bans.setdefault(position, []).append(tokens[position])
        return position

    def safe_until(self, tokens: list[int], start: int) -> int:
        """The first position from `start` on where a phrase may be beginning, or else the end."""
        text, ends = self._spell(tokens[start:])
        for offset in range(len(text)):
            following = bisect_right(self._phrases, text[offset:])
            if following < len(self._phrases) and self._phrases[following].startswith(text[offset:]):
                return start + bisect_right(ends, offset)
        return len(tokens)

    def _spell(self, tokens: list[int]) -> tuple[bytes, list[int]]:
        pieces = [self._token_bytes(token) for token in tokens]
        return b"".join(pieces).lower(), list(accumulate(map(len, pieces)))
