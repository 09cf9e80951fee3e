"""Turns a reply's tokens into text as they come."""

import re
from codecs import utf_8_decode
from collections.abc import Sequence

from fireside.text.escaping import any_of
from fireside.text.tokenizer import Tokenizer


class StopStrings:
    """Holds back text that may be the start of a stop string, and gives out none from the first that is completed."""

    def __init__(self, stop: Sequence[str]) -> None:
        self.matched: str | None = None
        self._stop = [text for text in stop if text]
        self._starts = re.compile(any_of({text[0] for text in self._stop}))
        self._held = ""

    def push(self, text: str) -> str:
        if self.matched:
            return ""
        if not (self._stop and (self._held or self._starts.search(text))):
            return text
        text, self._held = self._held + text, ""
        if found := [(start + len(stop), start) for stop in self._stop if (start := text.find(stop)) >= 0]:
            end, start = min(found)
            self.matched = text[start:end]
            return text[:start]
        for match in self._starts.finditer(text):
            tail = text[match.start() :]
            if any(stop.startswith(tail) for stop in self._stop):
                self._held = tail
                return text[: match.start()]
        return text

    def flush(self) -> str:
        text, self._held = self._held, ""
        return text


class TextStream:
    """Gives out whole characters only, up to a stop string. One that spells a control token also stops at that."""

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int], stop: Sequence[str], skip_bytes: int = 0) -> None:
        """`skip_bytes` drops the part of a healed token that the prompt's text already holds."""
        self._token_bytes = tokenizer.token_bytes
        self._stop = StopStrings(stop)
        self._stop_ids = {token.id: text for text in stop if (token := tokenizer.vocabulary.added.get(text))}
        self._skip_bytes = skip_bytes
        # SentencePiece opens a text with a space that is no part of it. After other text, the space is a real one.
        opens_text = not skip_bytes and not (prompt and tokenizer.token_bytes(prompt[-1]))
        self._skip_space = opens_text and tokenizer.vocabulary.space_prefix != "never"
        self._partial_character = b""

    @property
    def stop_string(self) -> str | None:
        return self._stop.matched

    @property
    def stopped(self) -> bool:
        return self._stop.matched is not None

    def push(self, token_id: int) -> str:
        """The text that this token releases, which may be none."""
        if self.stopped:
            return ""
        data = self._token_bytes(token_id)
        if not data:
            return self._stop_at(self._stop_ids[token_id]) if token_id in self._stop_ids else ""
        if self._skip_bytes or self._skip_space:
            data = self._skip(data)
        data = self._partial_character + data
        text, used = utf_8_decode(data, "replace", False)
        self._partial_character = data[used:]
        return self._stop.push(text)

    def flush(self) -> str:
        """The text still held when the reply ends. Half a character becomes U+FFFD."""
        partial, self._partial_character = self._partial_character, b""
        return self._stop.push(partial.decode(errors="replace")) + self._stop.flush()

    def _stop_at(self, stop_string: str) -> str:
        text = self.flush()
        self._stop.matched = stop_string
        return text

    def _skip(self, data: bytes) -> bytes:
        if self._skip_space:
            self._skip_space = False
            return data.removeprefix(b" ")
        rest = data[self._skip_bytes :]
        self._skip_bytes -= len(data) - len(rest)
        return rest
