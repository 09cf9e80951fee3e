import json
import os
import pty
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from fireside.cli.main import commands
from fireside.errors import OptionError
from tests.support.server import wait_for


def run(*args, typed=None):
    with tempfile.TemporaryDirectory() as empty:  # as the data folder, since a server may be running in the usual one
        result = CliRunner().invoke(commands, list(map(str, args)), typed, catch_exceptions=False, obj=Path(empty))
    assert result.exit_code == 0, result.output
    return result


def test_generate_prints_only_the_new_text(small_model):
    flags = ["--temperature", 0, "--max-tokens", 6, "--no-speculate"]
    assert run("generate", small_model, "--prompt", "1, 2, 3, 4,", *flags).stdout == " 5, 6,\n"
    assert run("generate", small_model, *flags, typed="\ufeff1, 2, 3, 4,").stdout == " 5, 6,\n"


def test_chat_remembers_until_told_to_start_again_and_survives_a_refusal(small_model):
    typed = f"My name is \\\nAlice.\n{'word ' * 600}\nWhat is my name?\n/help\n/new\nWhat is my name?\n/quit\nHello\n"
    flags = ["--system", "Be brief.", "--temperature", 0, "--max-tokens", 24, "--stop", "\n", "--context", 512]
    result = run("chat", small_model, *flags, typed=typed)
    _, remembered, forgotten = result.stdout.splitlines()
    assert "Alice" in remembered
    assert "Alice" not in forgotten
    assert "context of 512" in result.stderr
    assert "/new starts again" in result.stderr


def test_ctrl_c_at_the_prompt_of_a_terminal_does_not_end_the_chat(tiny):
    keyboard, terminal = pty.openpty()
    code = "import signal; signal.signal(2, signal.default_int_handler); from fireside.cli.main import main; main()"
    command = sys.executable, "-c", code, "chat", tiny, "--threads", "1", "--no-server"
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as chat:
        os.close(terminal)
        while chat.stdout.read(1) not in (b">", b""):
            pass
        # Python drops an interrupt that comes while input() is still flushing its prompt.
        wait_for(lambda: psutil.Process(chat.pid).status() == psutil.STATUS_SLEEPING)
        chat.send_signal(signal.SIGINT)
        os.write(keyboard, b"\n/quit\n")
        _, hints = chat.communicate()
    os.close(keyboard)
    assert chat.returncode == 0
    assert b"/new starts again" in hints


def test_bench_reports_every_figure(tmp_path):
    flags = ["--synthetic", "tiny", "--act-order", "--group-size", 32, "--context", 300, "--tokens", 8, "--repeats", 1]
    report = json.loads(run("bench", *flags, "--conversations", 3, "--plot", tmp_path / "plot.svg", "--json").stdout)
    assert (report["model"]["group_size"], report["model"]["act_order"]) == (32, True)
    assert report["prompt"]["tokens"] == report["generate_full"]["tokens"] == 292
    assert [speed["conversations"] for speed in report["together"]] == [3]
    assert [speed["tokens"] for speed in report["generate_sweep"]] == [128, 256]
    assert "Generate" in (tmp_path / "plot.svg").read_text()
    assert "groups of 32, act-order" in run("bench", *flags).stdout


@pytest.mark.parametrize(
    ("flags", "message"), [(["--context", 100], "do not fit a context of 100"), (["--plot", "a.txt"], "png or .svg")]
)
def test_bench_refuses_before_it_loads(flags, message):
    with pytest.raises(OptionError, match=message):
        run("bench", "no/model", *flags)
