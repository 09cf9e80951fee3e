"""A server's life: take the data folder and the port, load the model, serve, and close in order."""

import errno
import socket
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from fireside.chat.store.folder import DataFolder
from fireside.errors import ModelError, OptionError
from fireside.model.options import ModelOptions
from fireside.server.access import is_loopback
from fireside.server.app import create_app
from fireside.server.loop import Mode, make_loop
from fireside.server.services import Services
from fireside.worker.supervisor import State


@dataclass(frozen=True, kw_only=True)
class Plan:
    folder: DataFolder
    host: str
    port: int
    mode: Mode
    model: str | None
    options: ModelOptions
    model_folders: Sequence[Path]


def serve(plan: Plan, on_state: Callable[[str, State], None]) -> None:
    """Until Ctrl-C or SIGTERM. `on_state` is given the server's address and each new state of the model."""
    if not is_loopback(plan.host):
        raise OptionError(
            f"--host {plan.host} would let others in without signing in. Use 127.0.0.1, ::1 or localhost."
        )
    loop = make_loop(plan.mode)
    with (
        plan.folder.held(),
        _listen(plan.host, plan.port) as listener,
        closing(Services(plan.folder, plan.model_folders)) as services,
    ):
        url = _url_of(listener)
        plan.folder.advertise(url)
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
            on_state(url, state)

        services.supervisor.on_change = on_change
        services.models.load_at_start(plan.model, plan.options)
        loop.serve(listener, app)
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


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
