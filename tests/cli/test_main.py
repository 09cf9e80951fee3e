import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from fireside.cli import serve
from fireside.cli.main import main
from fireside.cli.options import model_options, sampling_options
from fireside.errors import ModelError, OptionError
from fireside.options import ModelOptions
from fireside.progress import Progress
from fireside.progress_display import progress_display


@pytest.fixture
def fireside(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, and gives its status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fireside", *arguments])
        with pytest.raises(SystemExit) as exit_:
            main(sessions_dir=tmp_path)
        return exit_.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("arguments", "model", "port"),
    [
        ([], None, serve.DEFAULT_PORT),
        (["--port", "1"], None, 1),
        (["owner/model", "--port", "1"], "owner/model", 1),
        (["serve", "model.gguf"], "model.gguf", serve.DEFAULT_PORT),
    ],
)
def test_serve_is_the_default_command(fireside, monkeypatch, arguments, model, port):
    plans = []
    monkeypatch.setattr(serve, "serve", lambda plan, *_: plans.append(plan))
    assert fireside(*arguments)[0] == 0
    assert [(plan.model, plan.site.port) for plan in plans] == [(model, port)]


@pytest.mark.parametrize("is_checkout", [True, False])
def test_the_installed_command_finds_the_data_of_its_checkout(monkeypatch, tmp_path, is_checkout):
    plans = []
    monkeypatch.setattr(serve, "serve", lambda plan, *_: plans.append(plan))
    monkeypatch.setattr(sys, "argv", ["fireside"])
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    if not is_checkout:
        (tmp_path / "app.py").touch()  # of someone's own project, which keeps its packages two folders down
        monkeypatch.setattr("fireside.cli.checkout.__file__", str(tmp_path / "vendor/lib/fireside/cli/checkout.py"))
    with pytest.raises(SystemExit):
        main()
    expected = Path(__file__).resolve().parents[2] / "sessions" if is_checkout else tmp_path / "fireside"
    assert [plan.folder.path for plan in plans] == [expected]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["genrate"], "'generate'"),
        (["--contxt", "5"], "--context"),
        (["generate", "--temprature", "1"], "--temperature"),
        (["--bits", "3"], "'4', '8', '16'"),
        (["--context", "0"], "context"),
    ],
)
def test_a_mistake_gets_one_line_with_the_mend(fireside, arguments, words):
    status, output, errors = fireside(*arguments)
    assert status != 0
    assert (output, errors.count("\n")) == ("", 1)
    assert words in errors


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (OptionError("Not\nhere."), 1, "Error: Not here."),
        (ModelError("Not\nhere."), 1, r"Error: Not\nhere."),  # it may quote a stranger's file, so it is escaped
        (KeyboardInterrupt, 130, ""),
    ],
)
def test_errors_and_ctrl_c_leave_no_traceback(fireside, monkeypatch, error, status, message):
    def fail(*_):
        raise error

    monkeypatch.setattr(serve, "serve", fail)
    result = fireside()
    assert (result[0], result[2].strip()) == (status, message)


def test_the_version_is_printed(fireside):
    status, output, _ = fireside("--version")
    assert status == 0
    assert output.startswith("Fireside 0.")


def test_importing_and_asking_for_help_load_no_torch():
    script = """
import sys, fireside
assert not {"torch", "flask", "numpy", "tokenizers"} & set(sys.modules)
from fireside.cli.main import commands
for command in [], ["serve"]:
    assert commands.main([*command, "--help"], standalone_mode=False) == 0
    assert "torch" not in sys.modules, command
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Usage:") == 2


@click.command()
@model_options()
@sampling_options()
def echo(options, sampling):
    return options, sampling


def parsed(line):
    return CliRunner().invoke(echo, line, standalone_mode=False, catch_exceptions=False).return_value


def test_only_the_flags_given_are_handed_over():
    assert parsed("") == (ModelOptions(), {})
    assert parsed("--bits 4 --rope-alpha 2 --temperature 0 --stop a --stop b --logit-bias 5 -1.5 --ignore-eos") == (
        ModelOptions(bits=4, rope_alpha=2),
        {"temperature": 0, "stop": ("a", "b"), "logit_bias": {5: -1.5}, "ignore_eos": True},
    )


@pytest.mark.parametrize("line", ["--top-p 2", "--temperature nan", "--logit-bias five 1", "--threads 0"])
def test_a_value_out_of_range_is_refused_before_the_command_runs(line):
    with pytest.raises(OptionError, match="Bad value"):
        parsed(line)


def show_a_download():
    with progress_display() as show:
        for done in range(0, 2_000_001, 1000):
            show(Progress("downloading", done, 2_000_000))
        show(Progress("loading", 1, 30))
        show(Progress("loading", 2, 30))


def test_piped_progress_is_a_few_lines(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    show_a_download()
    output, errors = capsys.readouterr()
    assert (output, len(errors.splitlines())) == ("", 12)
    assert errors.endswith("Downloading 2.0 MB of 2.0 MB\nLoading...\n")


def test_progress_in_a_notebook_is_one_line_that_is_written_over(capsys, monkeypatch):
    monkeypatch.setattr("builtins.get_ipython", type("ZMQInteractiveShell", (), {}), raising=False)
    show_a_download()
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    line, seen = "", []
    for written in errors.removesuffix("\n").split("\r"):
        line = written + line[len(written) :]
        seen.append(line.rstrip())
    assert seen[-3:] == ["Downloading 2.0 MB of 2.0 MB", "Loading 1 of 30", "Loading 2 of 30"]


def test_progress_in_a_terminal_is_a_bar(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    show_a_download()
    output, errors = capsys.readouterr()
    assert output == ""
    assert "2 of 30" in errors
