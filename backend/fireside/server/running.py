"""A server's life: take the data folder and the port, load the model, serve, and close in order."""

import errno
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from fireside.collector import collector_paused
from fireside.errors import ModelError, OptionError
from fireside.host_memory import share_one_heap
from fireside.server.app import create_app
from fireside.server.services import ServerConfig, Services
from fireside.server.transport.loop import Tls, make_loop
from fireside.worker.state import State

# A request gives up the GIL at each of its hundred or so calls to SQLite. Beside a busy thread, each takes this long.
SWITCH_SECONDS = 0.0005


def serve(config: ServerConfig, on_state: Callable[[Services, State], None]) -> None:
    """Until Ctrl-C or SIGTERM. `on_state` is given each new state of the model."""
    if config.tls:
        _check(config.tls)
    share_one_heap()
    sys.setswitchinterval(SWITCH_SECONDS)
    loop = make_loop(config.mode)
    must_load = False

    def on_model_change(services: Services) -> None:
        nonlocal must_load
        state = services.supervisor.state
        if must_load and state.phase == "none" and state.error:
            loop.stop()
            return
        must_load &= state.phase == "loading"
        on_state(services, state)

    with ExitStack() as stack:
        stack.enter_context(config.folder.held())
        listener = stack.enter_context(_listen(config.site.host, config.site.port))
        site = replace(config.site, port=listener.getsockname()[1])
        services = Services(replace(config, site=site), loop, on_model_change)
        stack.callback(services.close)
        config.folder.advertise(site.local_url, services.terminal_secret)
        with collector_paused():  # a collection holds up every thread
            app = create_app(services, loop)
        # If the last model used has gone, the page is the place to choose another. Any other first model must load.
        must_load = bool(config.model or not services.saved_models.remembered())
        services.supervisor.load(services.saved_models.start(config.model, config.flags))
        loop.serve(listener, app, config.tls)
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


def _check(tls: Tls) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*tls, password="")
    except OSError:
        raise OptionError(
            f"{tls.certificate} and {tls.key} are not a certificate and its key. Give PEM files with no passphrase."
        ) from None
