"""Files that are too large for memory read as small ones do, and are written a piece at a time."""

import io
import json
import os
import pickle
import tracemalloc

import pytest

from fireside import processes
from fireside.chat.errors import FormatError, TooLargeError
from fireside.chat.records import OWNER
from fireside.chat.store import bulk, erasure
from fireside.chat.transfer import files, isolation, large_json, spool
from fireside.chat.transfer.decoding import parse_json
from fireside.chat.transfer.exporting import export
from fireside.chat.transfer.importing import import_file
from tests.chat.test_importers import NAMES, SAVINGS, sample
from tests.faults.formats.make import HERE
from tests.support import history

OWN = json.dumps(json.loads((HERE / "2.json").read_bytes())["Olive"]["/export"]).encode()


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr(files, "WHOLE_BYTES", 0)
    monkeypatch.setattr(large_json, "PIECE_BYTES", 7)
    monkeypatch.setattr(spool, "PIECE_BYTES", 64)
    monkeypatch.setattr("time.time", lambda: 1e9)


def held(parsed):
    return vars(parsed) | {"conversations": list(parsed.conversations), "library": list(parsed.library)}


@pytest.mark.parametrize("name", [*NAMES, "own.json"])
def test_every_format_however_it_is_saved(all_large, tmp_path, name):
    for saving, save in SAVINGS.items():
        data = save((OWN if name == "own.json" else sample(name)).decode())
        assert held(files.read_file(name, data, tmp_path)) == held(files.read_file(name, data)), saving
    assert not list(tmp_path.iterdir())


def test_half_emoji_and_odd_numbers(all_large, tmp_path):
    text = r'[{"\ude00k": ["\ud83d", "\ud83d\u0041", "\uD83D\uDE00", "\\ud83d", "\\\ud83d\"", "\ud83d\ud83d\ude00"]},'
    text += " 1e999, 0.1, 18446744073709551616]"
    assert list(large_json.read_values("a", io.BytesIO(text.encode()), (), tmp_path)) == parse_json(text)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "not valid JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (sample("chatgpt.json")[:-9], "not valid JSON"),
        (OWN[:-1], "not valid JSON"),
        ('{"mes": "こんにちは世界"}'.encode("shift_jis"), "Save it as UTF-8"),
        (b"3", "known format"),
    ],
    ids=range(6),
)
def test_one_that_cannot_be_read_names_the_cause(all_large, tmp_path, data, cause):
    with pytest.raises(FormatError, match=cause):
        files.read_file("a.json", data, tmp_path)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_file(database, tmp_path, monkeypatch):
    for module in (large_json, spool):
        monkeypatch.setattr(module, "PIECE_BYTES", 2**14)
    monkeypatch.setattr(files, "WHOLE_BYTES", 0)
    monkeypatch.setattr(isolation, "_run", lambda read, name, file, _: read(name, file))  # where it can be measured
    said = [{"id": "m", "parent": None, "role": "assistant", "content": "", "reasoning": "x" * 100_000, "created": 1}]
    chats = [{"id": f"c{n}", "title": "", "created": 1, "updated": 1, "messages": said} for n in range(200)]
    data = json.dumps({"conversations": chats, "format": "fireside", "version": 1}).encode()
    monkeypatch.setattr(bulk, "PART_SIZE", 50_000)
    files.read_file("a.json", sample("exui.json"))  # which imports the importers
    assert peak_bytes(lambda: import_file(database, OWNER, "a.json", data)) < len(data) / 10
    for format in ("json", "markdown"):
        sizes, pieces = [], export(database, OWNER, format, None).pieces
        assert peak_bytes(lambda: sizes.extend(map(len, pieces))) < len(data) / 10  # noqa: B023
        assert len(sizes) > 200


def test_a_large_scratch_file_is_written_out_in_steps(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.fstat(descriptor).st_size >> 20))
    with spool.Scratch(tmp_path) as file:
        file.receive(io.BytesIO(bytes(27 << 20)), 27 << 20)
    assert flushed == [8, 16, 24]


def test_a_stalled_export_holds_up_no_erasure_and_leaves_out_what_went_meanwhile(database):
    import_file(database, OWNER, "a.json", history.export([2, 2, 2]))
    pieces = export(database, OWNER, "json", None).pieces
    first = b"".join(next(pieces) for _ in range(3))
    bulk.delete(database, "c1")
    erasure.erase(database, yields=False)
    assert {each["id"] for each in json.loads(first + b"".join(pieces))["conversations"]} == {"c0", "c2"}


def test_a_reader_whose_parent_dies_while_it_sends_the_request_exits_in_silence():
    request = pickle.dumps((files.read_file, "a.json", 10, None, 2**30, 10))
    children = [processes.start_python("-m", isolation.__name__, stderr=-1) for _ in range(2)]
    for child, length in zip(children, (0, len(request) // 2), strict=True):
        assert (*child.communicate(request[:length]), child.returncode) == (b"", b"", 0)


@pytest.mark.parametrize("missing_bytes", [1, 1001, 10**6], ids=["in its items", "in its pickle", "wholly"])
def test_an_answer_that_a_limit_cuts_short_is_refused_and_never_half_believed(tmp_path, monkeypatch, missing_bytes):
    parsed = files.ParsedFile(["Some format"], spool.Spool(tmp_path, [b"x" * 970]))
    pickle.dump(parsed, answer := io.BytesIO())
    parsed.conversations.send(answer)
    assert 1 < parsed.conversations.size < 1001 < answer.tell()
    code, start = f"import sys; sys.stdout.buffer.write({answer.getvalue()[:-missing_bytes]})", processes.start_python
    monkeypatch.setattr(processes, "start_python", lambda *_: start("-S", "-c", code))
    with pytest.raises(TooLargeError, match="too much memory or time"):
        isolation.read_file("a.zip", b"PK", tmp_path)
