"""`fireside serve`: chat in the browser."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import click

from fireside.chat.store.folder import DataFolder
from fireside.cli.data_folder import data_folder_option
from fireside.cli.options import model_options
from fireside.cli.terminal import progress_display
from fireside.model.options import ModelOptions
from fireside.progress import OnProgress
from fireside.server.browser import open_tab, open_window
from fireside.server.loop import Mode
from fireside.server.routes import page
from fireside.server.running import Plan, serve
from fireside.worker.supervisor import State

DEFAULT_PORT = 8451


@click.command()
@click.argument("model", required=False)
@click.option("--host", default="127.0.0.1", show_default=True, help="A loopback address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True, help="0 takes any.")
@data_folder_option
@click.option(
    "--models-dir",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    metavar="DIR",
    multiple=True,
    help="A folder of models for the page to offer. May be repeated.",
)
@click.option("--no-browser", is_flag=True, help="Do not open the page.")
@click.option("--window", is_flag=True, help="Open the page as a desktop window.")
@click.option("--async-mode", type=click.Choice(["gevent", "eventlet"]), default="gevent", help="The event loop.")
@model_options
def command(
    model: str | None,
    host: str,
    port: int,
    folder: DataFolder,
    models_dir: tuple[Path, ...],
    no_browser: bool,
    window: bool,
    async_mode: Mode,
    options: ModelOptions,
) -> None:
    """Chat in the browser. With no MODEL, the last one used is loaded, or else a small default."""
    plan = Plan(
        folder=folder, host=host, port=port, mode=async_mode, model=model, options=options, model_folders=models_dir
    )
    with closing(_Narrator(_open_window if window else None if no_browser else open_tab)) as narrator:
        serve(plan, narrator.tell)


class _Narrator:
    """Tells the terminal what the model is doing. It is silent until that is found, so a wrong name is one line."""

    def __init__(self, open_page: Callable[[str], None] | None) -> None:
        self._open_page = open_page
        self._has_begun = False
        self._last = State()
        self._bars = ExitStack()
        self._show_progress: OnProgress | None = None

    def tell(self, url: str, state: State) -> None:
        last, self._last = self._last, state
        if not self._has_begun and (state.progress or state.phase != "loading"):
            self._has_begun = True
            click.echo(f"Fireside is at {click.style(url, bold=True)}  (Ctrl-C stops it)")
            if not page.is_built():
                click.echo("The page lacks its libraries. Install Node.js, then install Fireside again.", err=True)
            if self._open_page:
                self._open_page(url)
        if not state.progress:
            self.close()
        elif state.progress != last.progress:
            self._show_progress = self._show_progress or self._bars.enter_context(progress_display())
            self._show_progress(state.progress)
        if state.error and state.error != last.error:
            click.echo(state.error, err=True)
        if state.model and not last.model:
            info = state.model.info
            where = f"{info.bits} bits on {', '.join(info.devices)}, context {info.context:,}"
            click.echo("\n".join([f"{info.name} is ready: {where}.", *info.notes]))

    def close(self) -> None:
        self._bars.close()
        self._show_progress = None


def _open_window(url: str) -> None:
    if not open_window(url):
        click.echo("--window needs Chrome, Chromium, Edge or Brave, so the page opens in a tab.", err=True)
        open_tab(url)
