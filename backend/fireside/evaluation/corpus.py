"""Reads evaluation text from plain text, JSON Lines or Parquet, only as far as it is needed."""

import codecs
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fireside.errors import OptionError

_PASSAGE_CHARACTERS = 2**20  # tokenised at a time
_FIELD = "text"


def read_passages(path: Path) -> Iterator[str]:
    """The file's text in long pieces that end with a line. Each record is given a line of its own."""
    lines: list[str] = []
    size = 0
    try:
        for line in _lines(path):
            lines.append(line)
            size += len(line)
            if size >= _PASSAGE_CHARACTERS:
                yield "".join(lines)
                lines, size = [], 0
    except UnicodeError:
        raise OptionError(f"{path} is not text. Give UTF-8 or UTF-16 text, JSON Lines or Parquet.") from None
    except OSError as error:
        raise OptionError(f"{path} cannot be read ({error.strerror or error}). Check the path.") from None
    yield "".join(lines)


def cut_rows(passages: Iterable[str], encode: Callable[[str], list[int]], length: int, rows: int) -> list[list[int]]:
    """Up to `rows` consecutive rows of `length` tokens. A text shorter than one row gives a short row."""
    tokens: list[int] = []
    for passage in passages:
        tokens += encode(passage)
        if len(tokens) >= rows * length:
            break
    whole = min(rows, len(tokens) // length)
    return [tokens[row * length : (row + 1) * length] for row in range(whole)] or [tokens]


def _lines(path: Path) -> Iterator[str]:
    with path.open("rb") as raw:
        start = raw.read(4)
    if start == b"PAR1" and path.suffix != ".txt":
        yield from map(_as_line, _parquet_texts(path))
        return
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    with path.open(encoding="utf-16" if wide else "utf-8-sig") as file:
        if path.suffix.lower() not in (".jsonl", ".ndjson"):
            yield from file
            return
        for number, line in enumerate(file, 1):
            if line.strip():
                yield _as_line(_record_text(line, f"Line {number} of {path}"))


def _as_line(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"


def _record_text(line: str, where: str) -> str:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    text = record.get(_FIELD) if isinstance(record, dict) else record
    if not isinstance(text, str):
        raise OptionError(f'{where} is not a record such as {{"{_FIELD}": "..."}}. Mend or remove it.')
    return text


def _parquet_texts(path: Path) -> Iterator[str]:
    try:
        from pyarrow import ArrowException, parquet  # type: ignore[import-untyped]
    except ImportError:
        raise OptionError("Reading Parquet needs pyarrow. Run `pip install pyarrow`.") from None
    try:
        file = parquet.ParquetFile(path)
        if not any(field.name == _FIELD and "string" in str(field.type) for field in file.schema_arrow):
            raise OptionError(f"{path} has no column of strings named {_FIELD!r}. Rename the one that holds the text.")
        for batch in file.iter_batches(batch_size=1024, columns=[_FIELD]):
            yield from filter(None, batch.column(0).to_pylist())
    except ArrowException:
        raise OptionError(f"{path} is cut short or damaged. Download it again.") from None
