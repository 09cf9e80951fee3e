"""Reads a file in a child process, under limits on memory and CPU time.

A JSON parser holds the GIL until it is done, and a ZIP of some kilobytes can unpack to gigabytes of objects.
"""

import io
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

import psutil

from fireside import processes
from fireside.chat.errors import TooLargeError
from fireside.chat.roleplay.pictures import MAX_PICTURE_BYTES
from fireside.chat.transfer import files
from fireside.chat.transfer.importers.base import ParsedFile
from fireside.chat.transfer.spool import Scratch, Spool, pieces, size_of

IN_PROCESS_BYTES = 2**20  # parsed in less time than a process takes to start
BASE_MEMORY, MEMORY_PER_BYTE = 512 * 2**20, 100  # real exports unpack tenfold, and take five times that as objects
BASE_SECONDS, SECONDS_PER_MB = 10, 5

Result = TypeVar("Result")


def read_file(name: str, data: bytes | IO[bytes], scratch: Path) -> ParsedFile:
    file = io.BytesIO(data) if isinstance(data, bytes) else data
    files.check_size(name, size := size_of(file))
    limit = MAX_PICTURE_BYTES if files.is_picture(file) else IN_PROCESS_BYTES  # cards come by the thousand
    if size <= limit and not files.is_zip(file):
        return files.read_file(name, file)
    return _run(partial(files.read_file, scratch=scratch), name, file, scratch)


def run_isolated(read: Callable[[str, bytes], Result], name: str, data: bytes) -> Result:
    """`read(name, data)`, with nothing written to the disk. The child imports `read` by its name."""
    return _run(read, name, io.BytesIO(data), None)


def _run(read: Callable[[str, Any], Result], name: str, file: IO[bytes], scratch: Path | None) -> Result:
    size = size_of(file)
    memory = BASE_MEMORY + min(MEMORY_PER_BYTE * size, psutil.virtual_memory().available * 3 // 4)
    seconds = BASE_SECONDS + SECONDS_PER_MB * size // 2**20
    outcome: Result | Exception = MemoryError()
    child = processes.start_python("-m", __name__)
    # Closing the pipe to a child that has ended raises, if anything is still buffered.
    with suppress(EOFError, pickle.UnpicklingError, OSError), child, processes.watched(child, memory, seconds):
        assert child.stdin
        assert child.stdout
        with suppress(OSError):  # it may have said why it stopped reading
            pickle.dump((read, name, size, scratch, memory, seconds), child.stdin)
            child.stdin.writelines(pieces(file))
            child.stdin.flush()
        answer = pickle.load(child.stdout)  # a frame at a time, so other threads run meanwhile
        for spool in _spools(answer):
            spool.receive(child.stdout)
        outcome = answer
    if isinstance(outcome, MemoryError):
        raise TooLargeError(f"{name} takes too much memory or time to read. Split it into smaller files.")
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _spools(outcome: object) -> list[Spool[Any]]:
    held = vars(outcome).values() if isinstance(outcome, ParsedFile) else ()
    return [each for each in held if isinstance(each, Spool)]


def _main() -> None:
    parent = processes.take_stdin()
    try:
        read, name, size, scratch, memory, seconds = pickle.load(parent)
    except (EOFError, pickle.UnpicklingError):  # the parent died while it sent them
        return
    if sys.platform != "win32":
        import resource

        for kind, limit in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_CORE, 0)):
            with suppress(ValueError):  # the system's own is lower
                resource.setrlimit(kind, (limit, limit))
    try:
        with Scratch(scratch) if scratch else nullcontext() as file:
            if file:
                file.receive(parent, size)
            data = file or parent.read(size)
            threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
            outcome = read(name, data)
    except Exception as error:
        outcome = error.with_traceback(None)  # which frees what its frames hold
    with suppress(MemoryError, OSError):
        pickle.dump(outcome, sys.stdout.buffer)
        for spool in _spools(outcome):
            spool.send(sys.stdout.buffer)
        sys.stdout.buffer.flush()
    os._exit(0)  # without freeing millions of objects one by one


def _exit_with_parent(parent: IO[bytes]) -> None:
    os.read(parent.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    _main()
