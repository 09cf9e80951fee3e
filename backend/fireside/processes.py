"""Child processes, which each system starts, limits and ends in its own way."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any

import psutil

HAS_HARD_LIMITS = sys.platform == "linux"  # macOS ignores RLIMIT_DATA, and Windows has no such limits
_WATCH_SECONDS = 0.02

if sys.platform == "win32":
    import win32api
    import win32con
    import win32job

    @cache
    def _job() -> Any:
        """Windows ends its members when the last handle to it closes, and only this process holds one."""
        job, kind = win32job.CreateJobObject(None, ""), win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(job, kind)
        limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(job, kind, limits)
        return job

    _job_lock = threading.Lock()  # a second job would be collected, and take its member with it

    def _start(command: Sequence[str], **pipes: Any) -> subprocess.Popen[bytes]:
        child = subprocess.Popen(command, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP, **pipes)
        with _job_lock, suppress(win32api.error):  # it has exited already
            handle = win32api.OpenProcess(win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE, False, child.pid)
            win32job.AssignProcessToJobObject(_job(), handle)
        return child

else:

    def _start(command: Sequence[str], **pipes: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen(command, start_new_session=True, **pipes)


def start_python(*arguments: str, stdout: int = subprocess.PIPE, stderr: int | None = None) -> subprocess.Popen[bytes]:
    """It misses the terminal's Ctrl-C, which may mean only to stop a reply.

    Once it has exited, writing to it raises an OSError, which on Windows is not a BrokenPipeError.
    """
    return _start([sys.executable, "-P", *arguments], stdin=subprocess.PIPE, stdout=stdout, stderr=stderr)


def take_stdin() -> IO[bytes]:
    """The child's pipe from its parent. On Windows, loading a library hangs while a thread waits on standard input."""
    pipe = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    return pipe


@contextmanager
def watched(
    child: subprocess.Popen[bytes], memory_bytes: int, cpu_seconds: float, count_done: Callable[[], int] = lambda: 0
) -> Iterator[None]:
    """Where the child cannot set hard limits on itself, kill it when it passes these.

    Its time starts anew whenever `count_done` changes.
    """
    finished = threading.Event()

    def watch() -> None:
        done, deadline = -1, 0.0
        while not finished.wait(_WATCH_SECONDS):
            with suppress(psutil.Error):  # one of them has just exited
                resident_bytes, seconds = _usage(child.pid)
                done_before, done = done, count_done()
                if done != done_before:
                    deadline = seconds + cpu_seconds
                if resident_bytes > memory_bytes or seconds > deadline:
                    child.kill()

    if not HAS_HARD_LIMITS:
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _usage(pid: int) -> tuple[int, float]:
    """With its descendants: on Windows, a virtual environment's python.exe only starts the real one."""
    process = psutil.Process(pid)
    family = [process, *process.children(recursive=True)]
    return sum(each.memory_info().rss for each in family), sum(sum(each.cpu_times()[:2]) for each in family)
