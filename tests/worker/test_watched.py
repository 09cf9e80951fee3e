"""The limits that hold on Windows and macOS, where the parent has to watch for them."""

import pytest

from fireside import processes
from fireside.chat.roleplay import patterns, regex_worker
from fireside.chat.roleplay.regex_worker import MATCH, TIMED_OUT

AS_ON_WINDOWS = "import regress, runpy, signal, sys; sys.platform = 'win32'; runpy.run_path({!r}, run_name='__main__')"
WAIT = "import sys; sys.stdin.read()"


@pytest.fixture(autouse=True)
def no_hard_limits(monkeypatch):
    monkeypatch.setattr(processes, "HAS_HARD_LIMITS", False)


@pytest.mark.parametrize(
    ("code", "memory_bytes", "cpu_seconds"),
    [("while True: pass", 2**40, 0.1), (f"held = b'x' * 2**26; {WAIT}", 2**26, 1000)],
    ids=["time", "memory"],
)
def test_a_child_that_passes_a_limit_is_killed(code, memory_bytes, cpu_seconds):
    with processes.start_python("-c", code) as child, processes.watched(child, memory_bytes, cpu_seconds):
        assert child.wait() != 0


def test_a_child_within_its_limits_is_left_alone():
    with processes.start_python("-c", "sum(range(10**7))") as child, processes.watched(child, 2**30, 1000):
        assert child.wait() == 0


def test_a_pattern_that_runs_away_costs_only_its_own_answer(monkeypatch, tmp_path):
    (tmp_path / "worker.py").write_text(AS_ON_WINDOWS.format(regex_worker.__file__))
    monkeypatch.setattr(regex_worker, "__file__", str(tmp_path / "worker.py"))
    searches = [patterns.Search(source, "", "fox " + "a" * 80) for source in ("fo+x", "(a|aa)+$b", "a{80}")]
    worker = patterns._Worker()
    answers, _ = worker.run(searches, 5)
    worker._process.communicate()
    assert [answers[search].outcome for search in searches] == [MATCH, TIMED_OUT, MATCH]
