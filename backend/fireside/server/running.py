"""A server's life: take the data folder and the port, load the model, serve, and close in order."""

import errno
import socket
import ssl
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from fireside.chat.store.folder import DataFolder
from fireside.errors import ModelError, OptionError
from fireside.host_memory import share_one_heap
from fireside.server.app import create_app
from fireside.server.services import Services
from fireside.server.transport.loop import Mode, Tls, make_loop
from fireside.server.transport.site import Site
from fireside.worker.supervisor import State


@dataclass(frozen=True, kw_only=True)
class Plan:
    folder: DataFolder
    site: Site
    tls: Tls | None
    mode: Mode
    model: str | None
    flags: Mapping[str, object]  # the model options that were given
    model_folders: Sequence[Path]


def serve(plan: Plan, on_state: Callable[[Services, State], None]) -> None:
    """Until Ctrl-C or SIGTERM. `on_state` is given each new state of the model."""
    if plan.tls:
        _check(plan.tls)
    share_one_heap()
    loop = make_loop(plan.mode)
    with (
        plan.folder.held(),
        _listen(plan.site.host, plan.site.port) as listener,
        closing(Services(plan.folder, plan.model_folders, _with_port(plan.site, listener))) as services,
    ):
        plan.folder.advertise(services.site.local_url, services.terminal_secret)
        app, sockets = create_app(services, loop)
        # If the last model used has gone, the page is the place to choose another. Any other first model must load.
        must_load = bool(plan.model or not services.models.last_used())

        def on_change() -> None:
            nonlocal must_load
            state = services.supervisor.state
            if must_load and state.phase == "none" and state.error:
                loop.stop()
                return
            must_load &= state.phase == "loading"
            sockets.note_status()
            on_state(services, state)

        services.supervisor.on_change = on_change
        services.models.load_at_start(plan.model, plan.flags)
        loop.serve(listener, app, plan.tls)
        services.supervisor.on_change = lambda: None
        if must_load and (error := services.supervisor.state.error):
            raise ModelError(error)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise OptionError(f"Port {port} is in use. Stop what is using it, or choose another with --port.") from None
        raise OptionError(
            f"Cannot listen on port {port} ({error.strerror}). Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it; events are small
    return listener


def _with_port(site: Site, listener: socket.socket) -> Site:
    return replace(site, port=listener.getsockname()[1])


def _check(tls: Tls) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*tls, password="")
    except OSError:
        raise OptionError(
            f"{tls.certificate} and {tls.key} are not a certificate and its key. Give PEM files with no passphrase."
        ) from None
