"""`fireside doctor`, on a sound installation and on broken ones."""

import json
import re

import pytest
import torch

import fireside
from fireside.cli import kernel_check
from fireside.gpus import Gpu
from fireside.kernels import select
from tests.page.driver import archive_of
from tests.support.server import run
from tests.support.tiny import write_tiny_model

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


def test_a_card_that_torch_cannot_use_is_named_here_and_on_loading(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(select, "visible_gpus", lambda: [Gpu("RTX 3060", "GPU-0", 12 << 30, 12 << 30, "550.54")])
    kernel_check.main()
    assert re.search("cuda\tPROBLEM: .* RTX 3060 with driver 550.54", capsys.readouterr().out)
    with pytest.warns(UserWarning, match="cannot use the RTX 3060"):
        fireside.load(write_tiny_model(tmp_path)).close()
