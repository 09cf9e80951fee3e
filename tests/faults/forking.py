"""Starts servers in a fraction of a second, and knows what each was doing when it was killed. For Linux.

One process does all the imports, and every server, engine and reader is a fork of it. They are started through a small
script that stands in for `python`, so the product's own code starts them as it always does.
"""

import fcntl
import functools
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import traceback
import warnings
from collections import Counter
from contextlib import suppress

import psutil
from werkzeug.routing import Rule

from tests.support.server import APP, has_exited, wait_for

PART_SIZE = 12_000  # about ten messages, so that a small job has as many transactions as a large one
ACTIVITIES = {
    "reply": "chat.generation.reply:Reply.run",
    "summary": "chat.memory.writing:write_chapter",
    "indexing": "chat.retrieval.indexer:Indexer._embed_some",
    "tool call": "chat.generation.calls:CallRun.run",
    "import": "chat.transfer.importing:import_file",
    "fork": "chat.conversations.forking:make_fork",
    "deletion": "chat.store.bulk:_delete",
    "erasure": "chat.store.erasure:erase",
    "backup": "chat.store.backups:make",
    "migration": "chat.store.upgrade:upgrade",
    "start": "server.services:Services.__init__",
}
KILL = signal.SIGUSR1  # to the script. It has the fork sent SIGKILL, and exits once that is gone
_SCRIPT = """#!{python} -SE
import _signal, _socket, array, os, sys
link = _socket.socket(_socket.AF_UNIX)
link.connect({address!r})
_signal.signal({kill}, lambda *_: link.shutdown(_socket.SHUT_WR))
streams = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", range(3))
link.sendmsg(["\\0".join(sys.argv[1:]).encode()], [streams])
os.closerange(0, 3)
link.recv(1)
"""
_UNUSED = "cuda", "libfireside", "cluster", "speech", "transcri", "evaluation", "readers.", "cli.", "parallel", "__main"
_IMPORTED_LATE = "gevent.pywsgi", "gevent.ssl", "gevent.threadpool", "simple_websocket", "rich._emoji_codes"


class Parent:
    """The process that is forked."""

    def __init__(self, folder):
        self.python = folder / "python"
        address = f"\0{folder}"[:100]
        self.python.write_text(_SCRIPT.format(python=sys.executable, address=address, kill=int(KILL)))
        self.python.chmod(0o700)
        self.program = self.python, APP
        self.begun, self.running = Counter(), Counter()
        self._events, writing = os.pipe()
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen()
            command = [sys.executable, "-m", __name__, json.dumps([str(self.python), listener.fileno(), writing])]
            environment = os.environ | {"OMP_NUM_THREADS": "1", "FIRESIDE_OTHER_PROGRAMS": "off"}
            kept = listener.fileno(), writing
            self.process = subprocess.Popen(command, cwd=APP.parent, env=environment, pass_fds=kept)
        os.close(writing)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            wait_for(lambda: all(map(has_exited, psutil.Process(self.process.pid).children())))
        finally:
            self.process.kill()
            self.process.wait()
            os.close(self._events)

    def listen(self, seconds=0):
        """Brings `begun` and `running` up to date. False if nothing has happened within the time."""
        if is_ready := bool(select.select([self._events], [], [], seconds)[0]):
            for event in os.read(self._events, 2**16):
                name, is_end = list(ACTIVITIES)[event // 2], event % 2
                self.begun[name] += not is_end
                self.running[name] += -1 if is_end else 1
        return is_ready

    def cpu_seconds(self):
        """With that of its forks."""
        process = psutil.Process(self.process.pid)
        return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))


def _report(activity, place, events):
    """Has the function say when it begins and ends."""
    module, _, path = place.partition(":")
    *holders, name = path.split(".")
    holder = functools.reduce(getattr, holders, importlib.import_module(f"fireside.{module}"))
    function = getattr(holder, name)

    @functools.wraps(function)
    def reporting(*arguments, **options):
        os.write(events, bytes([2 * activity]))
        try:
            return function(*arguments, **options)
        finally:
            os.write(events, bytes([2 * activity + 1]))

    for each in (holder, *(each for key, each in sys.modules.items() if key.startswith("fireside"))):
        if vars(each).get(name) is function:
            setattr(each, name, reporting)


def _import_everything():
    import fireside

    warnings.simplefilter("ignore", RuntimeWarning)  # that a module which is run has been imported
    found = (each.name for each in pkgutil.walk_packages(fireside.__path__, "fireside."))
    names = [name for name in found if not any(part in name for part in _UNUSED)]
    for name in (*names, "fireside.cli.main", "fireside.cli.serve", *_IMPORTED_LATE):
        importlib.import_module(name)


def _builds_no_url(*_, **__):
    raise NotImplementedError


def _become(link):
    arguments, streams, *_ = socket.recv_fds(link, 2**16, 3)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # The kernel sends the signal, as soon as the script closes its end.
    fcntl.fcntl(link, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(link, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(link, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([link], [], [], 0)[0]:
        return
    match [each for each in arguments.decode().split("\0") if each != "-P"]:
        case ["-m", module, *rest]:
            sys.argv[1:] = rest
            runpy.run_module(module, run_name="__main__")
        case [path, *rest]:
            sys.argv[1:] = rest
            runpy.run_path(path, run_name="__main__")


def _serve(python, listening, events):
    _import_everything()
    for activity, place in enumerate(ACTIVITIES.values()):
        _report(activity, place, events)
    sys.modules["fireside.chat.store.bulk"].PART_SIZE, sys.executable = PART_SIZE, python
    Rule._compile_builder = lambda *_: _builds_no_url  # which takes a third of a server's start
    gc.freeze()
    listener = socket.socket(fileno=listening)
    while True:
        link, _ = listener.accept()
        if not os.fork():
            try:
                listener.close()
                _become(link)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        link.close()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
