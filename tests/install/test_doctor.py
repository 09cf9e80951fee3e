"""`fireside doctor`, on a sound installation and on broken ones."""

import json
import re

import pytest

from tests.page.driver import archive_of
from tests.support.server import run

SECRET = "Marguerite"


def doctor(folder):
    ended = run("doctor", "--sessions-dir", folder)
    assert ended.stderr == ""
    assert SECRET not in ended.stdout
    findings = dict(re.findall(r"(?m)^(.{13})(.*)$", ended.stdout))
    findings = {subject.strip(): finding for subject, finding in findings.items()}
    problems = [subject for subject, finding in findings.items() if finding.startswith("PROBLEM")]
    assert ended.returncode == bool(problems)
    return findings, problems


def test_a_sound_installation(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    chats = tmp_path / "chats.json"
    chats.write_text(json.dumps(archive_of(f"I am {SECRET}.", title=SECRET)))
    assert run("import", chats, "--sessions-dir", tmp_path / SECRET).returncode == 0
    findings, problems = doctor(tmp_path / SECRET)
    assert problems == []
    assert findings["Database"].startswith("sound, format ")
    assert findings["cpu"].endswith("a 4-bit product is right")
    assert re.search(r"flask \d.*torch \d", findings["Packages"])


@pytest.mark.parametrize(
    ("fault", "said"),
    [("raise OSError('libtorch.so is cut short')", "OSError: libtorch.so"), ("import os; os._exit(7)", "status 7")],
)
def test_a_broken_torch_and_a_damaged_database(tmp_path, monkeypatch, fault, said):
    (tmp_path / "torch.py").write_text(fault)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    (tmp_path / SECRET).mkdir()
    (tmp_path / SECRET / "fireside.db").write_text("not a database" * 100)
    findings, problems = doctor(tmp_path / SECRET)
    assert problems == ["Database", "PyTorch"]
    assert "DATA/fireside.db is damaged" in findings["Database"]
    assert said in findings["PyTorch"]


def test_kernels_that_cannot_run(tmp_path, monkeypatch):
    monkeypatch.setenv("FIRESIDE_INSTRUCTION_SET", "mmx")
    findings, problems = doctor(tmp_path / "unmade")
    assert problems == ["cpu"]
    assert "no instruction set 'mmx'" in findings["cpu"]
    assert not (tmp_path / "unmade").exists()
