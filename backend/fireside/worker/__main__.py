"""The child process: handles commands on standard input, and exits when that closes."""

import os
import threading
from contextlib import suppress
from functools import partial
from typing import IO

from fireside.loader.fetching import fetch_weights
from fireside.processes import take_stdin
from fireside.progress import OnProgress
from fireside.worker import protocol
from fireside.worker.engines import check_options, open_engine
from fireside.worker.host import Host
from fireside.worker.local import check_local_model


def _send_reports(host: Host, output: IO[bytes]) -> None:
    with suppress(OSError):
        while True:
            protocol.write_frame(output, protocol.frame_of(host.next_reports()))


def _prepare(command: protocol.Check | protocol.Download, on_progress: OnProgress) -> protocol.Done:
    if isinstance(command, protocol.Download):
        fetch_weights(command.model, on_progress)
    else:
        check_options(command.options)
        if not command.options.ray:  # a cluster's files are on its own machines
            check_local_model(command.model, command.options, on_progress)
    return protocol.Done()


def main() -> None:
    commands, output = take_stdin(), protocol.take_stdout()
    host = Host(open_engine)
    threading.Thread(target=_send_reports, args=(host, output), daemon=True).start()
    for command in protocol.read_commands(commands):
        if isinstance(command, protocol.Check | protocol.Download):
            host.answer_later(partial(_prepare, command))
        elif isinstance(command, protocol.EngineCommand):
            host.handle(command)
    if host.engine:
        host.engine.close()
    os._exit(0)  # without waiting for a download or a load to end


if __name__ == "__main__":
    main()
