import json

import pytest
import torch
from click.testing import CliRunner
from tokenizers import Tokenizer

from fireside.cli.perplexity import command
from fireside.errors import OptionError
from fireside.evaluation.corpus import cut_rows, read_passages
from tests.model.oracle import logits, mean_kl, transformers_logits
from tests.support.tiny import write_tiny_model

LINES = [f"Line {number} says that the café was not what they had in mind." for number in range(12)]
TEXT = "".join(f"{line}\n" for line in LINES)


@pytest.fixture
def text_file(tmp_path):
    (path := tmp_path / "text.txt").write_text(TEXT, "utf-8")
    return path


def invoke(*arguments):
    return CliRunner().invoke(command, [*map(str, arguments), "--device", "cpu"], catch_exceptions=False).stdout


def measure(*arguments):
    return json.loads(invoke(*arguments, "--json"))


def rows_of(model, count, length):
    tokens = Tokenizer.from_file(str(model / "tokenizer.json")).encode(TEXT).ids
    return torch.tensor(tokens[: count * length]).view(count, length)


@pytest.mark.parametrize("mode", [[], ["--token-by-token"]])
def test_perplexity_matches_transformers(tiny, text_file, mode):
    rows = rows_of(tiny, 2, 100)
    predicted = torch.cat([transformers_logits(tiny, row.tolist())[:-1] for row in rows])
    expected = torch.nn.functional.cross_entropy(predicted, rows[:, 1:].flatten()).exp().item()
    found = measure(tiny, text_file, "--bits", 16, "--rows", 2, "--length", 100, *mode)
    assert (found["rows"], found["length"], found["tokens"], found["against"]) == (2, 100, 198, None)
    assert found["perplexity"] == pytest.approx(expected, rel=0.002)


def test_an_8_bit_cache_is_used_and_costs_little(tiny, text_file):
    wide, narrow = (
        measure(tiny, text_file, "--token-by-token", "--cache-bits", bits)["perplexity"] for bits in (16, 8)
    )
    assert narrow != wide
    assert narrow == pytest.approx(wide, rel=0.005)


def test_against_compares_with_the_unquantised_model(tiny, text_file):
    tokens = rows_of(tiny, 1, 100)[0, :-1].tolist()
    rounded, exact = logits(tiny, tokens, bits=4), logits(tiny, tokens)
    arguments = tiny, text_file, "--kernels", "reference", "--rows", 1, "--length", 100
    found = measure(*arguments, "--bits", 4, "--against", tiny)["against"]
    assert found["kl"] == pytest.approx(mean_kl(rounded, exact), rel=1e-3)
    assert found["top_agreement"] == pytest.approx((rounded.argmax(1) == exact.argmax(1)).float().mean().item())
    assert found["perplexity"] == pytest.approx(measure(*arguments, "--bits", 16)["perplexity"])
    assert f"{found['kl']:.5f}" in invoke(*arguments, "--bits", 4, "--against", tiny)


def test_what_cannot_be_measured_is_refused(tiny, text_file, tmp_path):
    with pytest.raises(OptionError, match="different tokens"):
        invoke(tiny, text_file, "--against", write_tiny_model(tmp_path / "other", vocabulary=300))
    with pytest.raises(OptionError, match="do not fit a context of 64"):
        invoke(tiny, text_file, "--length", 100, "--context", 64)
    text_file.write_text("a")
    with pytest.raises(OptionError, match="too little text"):
        invoke(tiny, text_file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["text.txt", "text.jsonl"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, name, encoding):
    records = "\n\n".join(json.dumps({"id": 1, "text": line}, ensure_ascii=False) for line in LINES)
    (tmp_path / name).write_text(TEXT if name == "text.txt" else records, encoding, newline="\r\n")
    assert "".join(read_passages(tmp_path / name)) == TEXT


def test_parquet(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pyarrow.table({"text": [*LINES, None, ""]}), path := tmp_path / "text.parquet")
    assert "".join(read_passages(path)) == TEXT
    parquet.write_table(pyarrow.table({"body": LINES}), path)
    with pytest.raises(OptionError, match="no column of strings named 'text'"):
        list(read_passages(path))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(OptionError, match="cut short"):
        list(read_passages(path))


@pytest.mark.parametrize(
    ("content", "words"), [(b'{"text": "a"}\n{"body": "b"}', "Line 2 of"), (b"\x89PNG\xff", "not text")]
)
def test_a_faulty_file_is_explained(tmp_path, content, words):
    (path := tmp_path / "text.jsonl").write_bytes(content)
    with pytest.raises(OptionError, match=words):
        list(read_passages(path))


def test_no_more_is_read_than_the_rows_need():
    passages = iter(["abcde", "fghij", "never read"])
    assert cut_rows(passages, list, length=4, rows=2) == [list("abcd"), list("efgh")]
    assert list(passages) == ["never read"]
