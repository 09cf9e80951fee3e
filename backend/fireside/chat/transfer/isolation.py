"""Reads a file in a child process, under limits on memory and CPU time.

A JSON parser holds the GIL until it is done, and a ZIP of some kilobytes can unpack to gigabytes of objects.
"""

import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, TypeVar

import psutil

from fireside import processes
from fireside.chat.errors import TooLargeError
from fireside.chat.roleplay import pictures
from fireside.chat.transfer import files
from fireside.chat.transfer.importers.base import ParsedFile

IN_PROCESS_BYTES = 2**20  # parsed in less time than a process takes to start
BASE_MEMORY, MEMORY_PER_BYTE = 512 * 2**20, 100  # real exports unpack tenfold, and take five times that as objects
BASE_SECONDS, SECONDS_PER_MB = 10, 5

Result = TypeVar("Result")


def read_file(name: str, data: bytes) -> ParsedFile:
    files.check_size(name, len(data))
    limit = pictures.MAX_PICTURE_BYTES if pictures.is_picture(data) else IN_PROCESS_BYTES  # cards come by the thousand
    if len(data) <= limit and not files.is_zip(data):
        return files.read_file(name, data)
    return run_isolated(files.read_file, name, data)


def run_isolated(read: Callable[[str, bytes], Result], name: str, data: bytes) -> Result:
    """`read(name, data)`. The child imports `read` by its name."""
    memory = BASE_MEMORY + min(MEMORY_PER_BYTE * len(data), psutil.virtual_memory().available * 3 // 4)
    seconds = BASE_SECONDS + SECONDS_PER_MB * len(data) // 2**20
    outcome: Result | Exception = MemoryError()
    with processes.start_python("-m", __name__) as child, processes.watched(child, memory, seconds):
        assert child.stdin
        assert child.stdout
        with suppress(EOFError, pickle.UnpicklingError, OSError):  # a limit has ended it
            pickle.dump((read, name, data, memory, seconds), child.stdin)
            child.stdin.flush()
            outcome = pickle.load(child.stdout)  # a frame at a time, so other threads run meanwhile
    if isinstance(outcome, MemoryError):
        raise TooLargeError(f"{name} takes too much memory or time to read. Split it into smaller files.")
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _main() -> None:
    parent = processes.take_stdin()
    try:
        read, name, data, memory, seconds = pickle.load(parent)
    except (EOFError, pickle.UnpicklingError):  # the parent died while it sent them
        return
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    if sys.platform != "win32":
        import resource

        for kind, limit in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_CORE, 0)):
            with suppress(ValueError):  # the system's own is lower
                resource.setrlimit(kind, (limit, limit))
    try:
        outcome = read(name, data)
    except Exception as error:
        outcome = error.with_traceback(None)  # which frees what its frames hold
    with suppress(MemoryError, OSError):
        pickle.dump(outcome, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    os._exit(0)  # without freeing millions of objects one by one


def _exit_with_parent(parent: IO[bytes]) -> None:
    os.read(parent.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    _main()
