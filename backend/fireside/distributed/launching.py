"""How workers are started. No torch here."""

import subprocess
from contextlib import suppress
from typing import Protocol

from fireside.errors import describe_exit
from fireside.processes import start_python


class Process(Protocol):
    def exit_reason(self) -> str | None:
        """None while it runs or is yet to, and then words such as "was killed". It must not block."""

    def stop(self) -> None:
        """End it at once. May be called more than once, and from any thread."""


class Launcher(Protocol):
    host: str  # the address at which workers can reach the driver, and the only one on which it listens
    # Whether workers see the driver's GPUs and cores. If not, each rank takes the first GPU that it sees.
    shares_devices: bool

    def start(self, rank: int, rendezvous: str) -> Process:
        """Have a new process call `fireside.worker.tensor_parallel.run_worker(rendezvous)`, and do not wait for it."""


class Subprocesses:
    """Workers on this computer."""

    host = "127.0.0.1"
    shares_devices = True

    def start(self, rank: int, rendezvous: str) -> Process:
        return _Subprocess(rendezvous)


class _Subprocess:
    def __init__(self, rendezvous: str) -> None:
        self._process = start_python("-m", "fireside.worker.tensor_parallel", stdout=subprocess.DEVNULL)
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:  # others could read it in the arguments
            pipe.write(rendezvous.encode())

    def exit_reason(self) -> str | None:
        status = self._process.poll()
        return None if status is None else describe_exit(status)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
