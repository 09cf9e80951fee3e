"""The child process: handles commands on standard input, and exits when that closes."""

import os
import sys
import threading
from contextlib import suppress
from typing import IO

from fireside.worker import protocol
from fireside.worker.engines import open_engine
from fireside.worker.host import Host


def _send_reports(host: Host, output: IO[bytes]) -> None:
    with suppress(BrokenPipeError):
        while True:
            protocol.write_frame(output, protocol.frame_of(host.next_reports()))


def main() -> None:
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library's print must not land inside a frame
    host = Host(open_engine)
    threading.Thread(target=_send_reports, args=(host, output), daemon=True).start()
    for command in protocol.read_commands(sys.stdin.buffer):
        host.handle(command)
    if host.engine:
        host.engine.close()
    os._exit(0)  # without waiting for a download or a load to end


if __name__ == "__main__":
    main()
