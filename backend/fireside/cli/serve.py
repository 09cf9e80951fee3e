"""`fireside serve`: chat in the browser."""

import io
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import click
import segno

from fireside.chat.errors import StorageError
from fireside.chat.models.saved import starting_choice
from fireside.chat.store import models
from fireside.chat.store.database import Database
from fireside.chat.store.folder import DataFolder
from fireside.cli.data_folder import data_folder_option
from fireside.cli.options import dry_run_option, given_model_options
from fireside.progress import OnProgress
from fireside.progress_display import progress_display
from fireside.server.browser import open_tab, open_window
from fireside.server.routes import page
from fireside.server.running import serve
from fireside.server.services import ServerConfig, Services
from fireside.server.transport.loop import Mode, Tls
from fireside.server.transport.site import Site
from fireside.worker.embedder import DEFAULT_EMBEDDING_MODEL
from fireside.worker.state import State
from fireside.worker.supervisor import MOST_MODELS
from fireside.worker.transcriber import DEFAULT_SPEECH_MODEL

DEFAULT_PORT = 8451
_PEM = click.Path(exists=True, dir_okay=False)


@click.command()
@click.argument("model", required=False)
@click.option("--host", help="The address to listen on. Default: 127.0.0.1, or with --lan every one.")
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True, help="0 takes any.")
@click.option("--lan", is_flag=True, help="Share with your network. Everyone then signs in.")
@click.option("--allowed-host", metavar="NAME", multiple=True, help="Also answer to this name. Everyone then signs in.")
@click.option("--cors-origin", metavar="URL", multiple=True, help="Let the pages of this site call /v1.")
@click.option("--tls-cert", type=_PEM, help="Serve HTTPS with this certificate.")
@click.option("--tls-key", type=_PEM, help="The certificate's key.")
@data_folder_option
@click.option(
    "--models-dir",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    metavar="DIR",
    multiple=True,
    help="A folder of models for the page to offer. May be repeated.",
)
@click.option(
    "--max-models",
    type=click.IntRange(1),
    metavar="N",
    default=MOST_MODELS,
    show_default=True,
    help="The most models that stay loaded together, where they fit.",
)
@click.option(
    "--embedding-model",
    metavar="MODEL",
    default=DEFAULT_EMBEDDING_MODEL,
    help="Searches long documents by meaning, and serves /v1/embeddings. A Hugging Face id, a folder, or none.",
)
@click.option(
    "--speech-model",
    metavar="MODEL",
    default=DEFAULT_SPEECH_MODEL,
    help="A Whisper model for dictation and /v1/audio/transcriptions. A Hugging Face id, a folder, or none.",
)
@click.option("--no-browser", is_flag=True, help="Do not open the page.")
@click.option("--window", is_flag=True, help="Open the page as a desktop window.")
@click.option("--async-mode", type=click.Choice(["gevent", "eventlet"]), default="gevent", help="The event loop.")
@given_model_options
@dry_run_option
def command(
    model: str | None,
    host: str | None,
    port: int,
    lan: bool,
    allowed_host: tuple[str, ...],
    cors_origin: tuple[str, ...],
    tls_cert: str | None,
    tls_key: str | None,
    folder: DataFolder,
    models_dir: tuple[Path, ...],
    max_models: int,
    embedding_model: str,
    speech_model: str,
    no_browser: bool,
    window: bool,
    async_mode: Mode,
    flags: dict[str, object],
    dry_run: bool,
) -> None:
    """Chat in the browser. With no MODEL, the last one used is loaded, or else a small default."""
    if dry_run:
        _print_plan(model, flags, folder)
        return
    if bool(tls_cert) != bool(tls_key):
        raise click.UsageError("HTTPS needs both --tls-cert and --tls-key.")
    tls = Tls(tls_cert, tls_key) if tls_cert and tls_key else None
    host = host or ("0.0.0.0" if lan else "127.0.0.1")
    site = Site(host=host, port=port, is_tls=bool(tls), allowed_hosts=allowed_host, cors_origins=cors_origin)
    if lan and not site.is_shared:
        raise click.UsageError(f"Nobody on your network can reach --host {host}. Leave it out, or leave out --lan.")
    config = ServerConfig(
        folder=folder,
        site=site,
        tls=tls,
        mode=async_mode,
        model=model,
        flags=flags,
        model_folders=models_dir,
        most_models=max_models,
        embedding_model=None if embedding_model == "none" else embedding_model,
        speech_model=None if speech_model == "none" else speech_model,
    )
    with closing(_StatusPrinter(_open_window if window else None if no_browser else open_tab)) as printer:
        serve(config, printer.show)


def _print_plan(model: str | None, flags: dict[str, object], folder: DataFolder) -> None:
    from fireside.cli.loading import print_plan

    remembered = {}
    with suppress(StorageError), closing(Database(folder.path, read_only=True)) as database, database.read() as db:
        remembered = models.options(db)  # a first start has none
    choice = starting_choice(model, flags, remembered)
    click.echo(choice.model)
    print_plan(choice.model, choice.options)


class _StatusPrinter:
    """Tells the terminal what the model is doing. It is silent until that is found, so a wrong name is one line."""

    def __init__(self, open_page: Callable[[str], None] | None) -> None:
        self._open_page = open_page
        self._has_begun = False
        self._last = State()
        self._bars = ExitStack()
        self._show_progress: OnProgress | None = None

    def show(self, services: Services, state: State) -> None:
        last, self._last = self._last, state
        if not self._has_begun and (state.progress or state.phase != "loading"):
            self._has_begun = True
            site = services.site
            url = site.url if site.is_tls else site.local_url  # a certificate names the former
            click.echo(f"Fireside is at {click.style(url, bold=True)}  (Ctrl-C stops it)")
            if site.is_shared:
                _print_sharing(site, url, services.accounts.owner_secret)
            if not page.is_built():
                click.echo("The page is not built. Install Fireside again, with a network.", err=True)
            if self._open_page:
                self._open_page(url)
        if not state.progress:
            self.close()
        elif state.progress != last.progress:
            self._show_progress = self._show_progress or self._bars.enter_context(progress_display())
            self._show_progress(state.progress)
        if state.error and state.error != last.error:
            click.echo(state.error, err=True)
        if state.model and state.phase == "ready" != last.phase:
            info = state.model.info
            where = info.summary
            if state.choice and (options := state.choice.options).ray:
                where += f", {options.replicas} {'replica' if options.replicas == 1 else 'replicas'} on Ray"
            click.echo("\n".join([f"{info.name} is ready: {where}.", *info.notes]))

    def close(self) -> None:
        self._bars.close()
        self._show_progress = None


def _print_sharing(site: Site, own_url: str, owner_secret: str | None) -> None:
    click.echo(f"Others reach it at {click.style(site.url, bold=True)}, and everyone signs in.")
    drawing = io.StringIO()
    segno.make_qr(site.url).terminal(drawing, compact=True, border=2)
    with suppress(UnicodeEncodeError):  # a terminal without block characters
        for line in drawing.getvalue().splitlines():  # light on dark whatever the theme, or it would not scan
            click.secho(line, fg="bright_white", bg="black")
    if owner_secret:
        click.echo("To become its owner, open this link. It works once:")
        click.secho(f"  {own_url}/join#{owner_secret}", bold=True)


def _open_window(url: str) -> None:
    if not open_window(url):
        click.echo("--window needs Chrome, Chromium, Edge or Brave, so the page opens in a tab.", err=True)
        open_tab(url)
