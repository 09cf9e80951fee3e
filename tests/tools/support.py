"""Configurations of the test server, and sampling that makes a tiny random model call a tool or answer."""

import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.openai_api.models import UNTHINKING, marker
from tests.support.server import has_exited, wait_for
from tests.tools.mcp_server import KEY

PROGRAM = str(Path(__file__).with_name("mcp_server.py"))
END = 2

_GREEDY = {"temperature": 0, "ignore_eos": False}
CALLING = _GREEDY | {"max_tokens": 400, "logit_bias": UNTHINKING | {marker("<tool_call>"): 100, END: 50}}
ANSWERING = _GREEDY | {"max_tokens": 3, "logit_bias": {261: 100}}  # "the"


def stdio(folder, tools, **more):
    return {"command": sys.executable, "args": [PROGRAM, str(folder), tools], **more}


def http(port, key=KEY):
    return {"type": "http", "url": f"http://127.0.0.1:{port}/mcp", "headers": {"Authorization": f"Bearer {key}"}}


@contextmanager
def listening(folder, tools, port):
    def answers():
        assert process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([sys.executable, PROGRAM, str(folder), tools, str(port)]) as process:
        try:
            wait_for(answers)
            yield process
        finally:
            process.kill()


def _lines(folder):
    return (folder / "calls").read_text().splitlines() if (folder / "calls").exists() else []


def calls(folder):
    """What the server has been asked to do."""
    return [line.partition(" ")[2] for line in _lines(folder)]


def has_ended(folder):
    """The process that took the first call."""
    try:
        return has_exited(psutil.Process(int(_lines(folder)[0].split()[0])))
    except psutil.NoSuchProcess:
        return True
