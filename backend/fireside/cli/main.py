"""The `fireside` command. A subcommand's module is imported only when it runs, so that starting stays quick."""

import importlib
import io
import sys
from pathlib import Path

import click

from fireside import __version__
from fireside.errors import FiresideError, suggest

# Each is a module in this package, and has this line in `fireside --help`.
COMMANDS = {
    "serve": "Chat in the browser. This is the default.",
    "chat": "Chat in the terminal.",
    "ask": "Answer one question, about files or piped text.",
    "generate": "Continue a prompt.",
    "status": "Show what the running server is doing.",
    "models": "List the models on this computer.",
    "pull": "Download a model.",
    "bench": "Measure speed and memory.",
    "perplexity": "Measure how well a model predicts a text.",
    "quantize": "Write a GPTQ copy of a model.",
    "import": "Bring in conversations from files.",
    "export": "Write conversations out.",
    "backup": "Copy all that is stored, even while serving.",
    "restore": "Go back to a backup.",
    "password": "Reset the password of someone on a shared server.",
    "doctor": "Check the installation, for a bug report.",
}
INTERRUPTED = 130  # the shell's status for Ctrl-C


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = importlib.import_module(f"fireside.cli.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or args[0] not in (*COMMANDS, *ctx.help_option_names, "--version"):
            if args and _is_mistyped_command(args[0]):
                raise click.UsageError(f"{args[0]!r} is neither a command nor a folder. {suggest(args[0], COMMANDS)}")
            args = ["serve", *args]
        return super().parse_args(ctx, args)


def _is_mistyped_command(word: str) -> bool:
    """A Hugging Face id has a slash and a model file a dot, so a bare word that is not on disk names no model."""
    return word.isalpha() and len(word) < 20 and not Path(word).exists()


@click.group(
    cls=Commands,
    subcommand_metavar="[COMMAND] [MODEL] [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="MODEL is a folder, a file or a Hugging Face id. `fireside COMMAND --help` lists a command's options.",
)
@click.version_option(__version__, message="Fireside %(version)s")
def commands() -> None:
    """Chat with a language model on your own computer."""


def main(sessions_dir: Path | None = None) -> None:
    """Run the command line and exit. `sessions_dir` replaces the default data folder."""
    if sys.platform == "win32" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe or a file would get a code page, which lacks most characters
    try:
        status = commands.main(prog_name="fireside", obj=sessions_dir, standalone_mode=False)
    except click.ClickException as error:
        status = _report(error.format_message(), error.exit_code)
    except FiresideError as error:
        status = _report(str(error), 1)
    except (click.Abort, KeyboardInterrupt):
        status = INTERRUPTED
    sys.exit(status if isinstance(status, int) else 0)


def _report(message: str, status: int) -> int:
    click.echo(f"{click.style('Error:', fg='red', bold=True)} {' '.join(message.splitlines())}", err=True)
    return status
