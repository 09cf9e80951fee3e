"""Reads text that is still arriving. Readers are generators, which yield None to wait for more."""

import json
import re
from collections.abc import Generator, Iterator

Fragments = Iterator[str | None]  # of JSON


class Scanner:
    def __init__(self) -> None:
        self.text = ""

    def take(self, pattern: str) -> Generator[None, None, re.Match[str]]:
        """Up to the end of the first match. More text must not be able to change what that is."""
        while not (match := re.search(pattern, self.text, re.DOTALL)):
            yield None
        self.text = self.text[match.end() :]
        return match

    def peek(self) -> Generator[None, None, str]:
        return (yield from self.take("(?=(.))"))[1]

    def raw_string(self, end: str) -> Fragments:
        """Text up to `end`, as a JSON string."""
        yield '"'
        while end not in self.text:
            held = next(size for size in range(len(end) - 1, -1, -1) if self.text.endswith(end[:size]))
            text, self.text = self.text[: len(self.text) - held], self.text[len(self.text) - held :]
            yield json.dumps(text, ensure_ascii=False)[1:-1]
            if end not in self.text:
                yield None
        text, _, self.text = self.text.partition(end)
        yield json.dumps(text, ensure_ascii=False)[1:]

    def json_value(self) -> Fragments:
        """An object, an array or a string, as it is written. An escape comes whole."""
        depth, in_string = 0, False
        while True:
            lexeme = (yield from self.take(r'^(?:\\.|["{}\[\]]|[^\\"{}\[\]]+)'))[0]
            yield lexeme
            if lexeme == '"':
                in_string = not in_string
            elif not in_string:
                depth += (lexeme in ("{", "[")) - (lexeme in ("}", "]"))
            if not (depth or in_string):
                return
