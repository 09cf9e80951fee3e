"""The parsers that we wrote end soon and in little memory, with a result or an error in words, whatever they get."""

import json
import os
import struct
from collections import Counter
from contextlib import suppress

import pytest

from fireside.chat.errors import FormatError, TooLargeError
from fireside.chat.transfer import files
from fireside.checkpoints.gguf_header import parse_header, peek_architecture, read_header
from fireside.errors import ModelError
from tests.faults import odd
from tests.faults.test_parsers import DOCUMENTS, odd_file, odd_macros
from tests.text.families import TEMPLATES, recite
from tests.text.test_reasoning_and_calls import CALLS, MARKS, THINK, ask, reasoned, written

MODEL_BYTES = 2**32
MACROS = [*odd.WORDS, "{{if a}}", "{{/if}}", "{{else}}", "{{#trim}}", "{{/trim}}", "{{.a+=", "{{.a}}", "{{timediff::"]
MACROS += ["{{datetimeformat ", "{{time::", "{{space::999}}", "{{incvar::a}}", "{{.a++}}", "9", "\\,", "Y", "{", "."]
MARKUP = [*"{}[](),:='\"\\<> \n", "null", "1", "a", "a=", "a:", "\\u", "\\ud83d", '<|"|>', "<parameter=", "weather("]


def gguf_header(chance):
    """Well formed, but that any of its counts, lengths and types may be odd."""

    def number(layout, sound):
        is_odd = chance.random() < 0.03
        return struct.pack(layout, sound ^ 1 << chance.randrange(8 * struct.calcsize(layout)) if is_odd else sound)

    def string(text):
        return number("<Q", len(text.encode())) + text.encode()

    def values(kind, count, depth=0):
        if kind == 8:
            return b"".join(string(odd.stored_text(chance)) for _ in range(count))
        if kind == 9:
            shapes = [(chance.choice([0, 5, 8, 9][: 4 - depth // 2]), chance.randrange(4)) for _ in range(count)]
            return b"".join(number("<I", each) + number("<Q", n) + values(each, n, depth + 1) for each, n in shapes)
        return chance.randbytes(count * (4 if kind else 1))

    names = chance.sample(["general.architecture", "general.alignment", "a", "b", "c"], 3)
    keys = [string(name) + number("<I", kind := chance.choice([5, 8, 9, 9])) + values(kind, 1) for name in names]
    tensor = string("t") + number("<I", 2) + number("<Q", 32) * 2 + number("<I", 0) + number("<Q", 0)
    return b"GGUF" + number("<I", 3) + number("<Q", 1) + number("<Q", len(keys)) + b"".join(keys) + tensor


def read_as_a_model(path, header):
    """What follows is as large as a model, so a wrong count still lies within the file. It takes no disk."""
    path.write_bytes(header)
    os.truncate(path, MODEL_BYTES)
    try:
        return read_header(path)
    except ModelError:
        return None


def test_gguf_headers(tmp_path, chance):
    outcomes = Counter()
    for _ in range(150):
        with odd.bounded(data := gguf_header(chance)):
            outcomes[bool(read_as_a_model(tmp_path / "a.gguf", data))] += 1
            peek_architecture(data)
            with suppress(ModelError):
                parse_header(odd.scratched(chance, data), tmp_path)
    assert min(outcomes[True], outcomes[False]) > 15


@pytest.mark.parametrize(
    ("tensors", "keys", "rest"),
    [
        (0, 1, struct.pack("<QIIQ", 0, 9, 0, 2**30)),
        (0, 1, struct.pack("<QIIQ", 0, 9, 8, 2**28)),
        (0, 1, struct.pack("<QIIQ", 0, 9, 9, 2**28)),
        (0, 1, struct.pack("<Q", 2**31)),
        (0, 2**28, b""),
        (2**27, 0, b""),
        (1, 0, struct.pack("<QI", 0, 2**28)),
    ],
    ids=["numbers", "strings", "arrays", "one string", "keys", "tensors", "dimensions"],
)
def test_a_wrong_count_that_still_lies_within_a_gguf_file_is_refused(tmp_path, tensors, keys, rest):
    with odd.bounded(data := b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest):
        assert not read_as_a_model(tmp_path / "a.gguf", data)


def assert_calls_are_objects(output):
    for call in output.calls:
        assert isinstance(json.loads(call.arguments), dict)
        call.arguments.encode()


def odd_call(chance, family, length):
    text = written(family, CALLS)
    for _ in range(chance.randint(0, 3)):
        start = chance.randrange(len(text))
        new = odd.pumped(chance, MARKUP, length) if chance.random() < 0.1 else chance.choice(["", *MARKUP])
        text = text[:start] + new + text[start + chance.choice([0, 1, 1, 9]) :]
    return text


@pytest.mark.parametrize("family", TEMPLATES)
def test_model_output(family, chance):
    """No grammar holds reasoning, so a call that is found there can be anything."""
    (prompt, tokenizer), (opening, *marks) = ask(family), MARKS.get(family, THINK)
    for number in range(6):
        with odd.bounded(text := opening + odd_call(chance, family, 1000)):
            output, _ = recite(prompt, tokenizer, text, number)
            assert_calls_are_objects(output)
        words = [opening, *marks, reasoned(family), odd_call(chance, family, 100), odd.stored_text(chance)]
        with odd.bounded(text := "".join(chance.choices(words, k=chance.randint(1, 4)))):
            output, _ = recite(prompt, tokenizer, text, number, **chance.choice([{}, {"stop": ("a", "\n<")}]))
            (output.reasoning + output.text).encode()  # which fails if the stand-in for a marker has stayed


@pytest.mark.parametrize("family", ["hermes", "gemma"])
def test_a_broken_call_in_reasoning_is_none_and_one_may_be_nested_to_any_depth(family):
    (prompt, tokenizer), call = ask(family), written(family, [("weather", {"route": [12]})])
    output, _ = recite(prompt, tokenizer, MARKS.get(family, THINK)[0] + call.replace("12", "1 2"))
    assert_calls_are_objects(output)
    output, _ = recite(prompt, tokenizer, reasoned(family) + call.replace("12", "[" * 1500 + "]" * 1500))
    assert output.calls[0].arguments.count("[") == 1501


def test_long_macros(chance):
    for _ in range(8):
        with odd.bounded(text := odd.pumped(chance, MACROS)):
            odd_macros(chance).expand(text).encode()


def test_long_texts_and_lists_in_imports(chance):
    for _ in range(30):
        document = json.loads(json.dumps(chance.choice(DOCUMENTS)))
        holder, key = chance.choice([(a, b) for a, b in odd.places(document) if isinstance(a[b], str | list)])
        holder[key] = odd.pumped(chance) if isinstance(holder[key], str) else holder[key][:1] * 100
        with odd.bounded((key, holder[key])), suppress(FormatError, TooLargeError):
            files.read_file("odd.json", json.dumps(document).encode())


def test_imports_that_are_too_large_for_memory(tmp_path, monkeypatch, chance):
    """Whatever is read in pieces comes out as it does when it is read whole."""

    def outcome(data, scratch):
        with suppress(FormatError, TooLargeError):
            parsed = files.read_file("odd.json", data, scratch)
            return list(parsed.conversations), list(parsed.library), parsed.skipped

    monkeypatch.setattr(files, "WHOLE_BYTES", 0)
    monkeypatch.setattr("time.time", lambda: 1e9)
    read = 0
    for _ in range(50):
        with odd.bounded(data := odd_file(chance)):
            if in_pieces := outcome(data, tmp_path):
                assert in_pieces == outcome(data, None)
                read += 1
    assert read > 10
