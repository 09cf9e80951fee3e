"""A step of the engine fails. That is nobody's bad request, and the next one is served."""

import os

import requests

from tests.support.client import Chat
from tests.support.server import Server

# Python runs this as it starts. The engine then has no memory while the file `full` is beside it.
SITECUSTOMIZE = """
import os, sys

if "-m" in sys.orig_argv:
    from fireside.model.decoder import Decoder

    def forward(*arguments, forward=Decoder.forward, **options):
        if os.path.exists(os.path.join(os.path.dirname(__file__), "full")):
            raise MemoryError
        return forward(*arguments, **options)

    Decoder.forward = forward
"""


def test_running_out_of_memory_is_the_servers_fault_and_passes(tmp_path, tiny):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    with Server(tmp_path / "data", tiny, "--threads", "1", environment=os.environ | {"PYTHONPATH": path}) as server:

        def ask(**fields):
            return requests.post(f"{server.url}/v1/completions", json={"prompt": "Once upon", "max_tokens": 2} | fields)

        (tmp_path / "full").touch()
        for answer in (ask(), ask(stream=True)):
            error = answer.json()["error"]
            assert (answer.status_code, error["type"]) == (500, "server_error")
            assert "out of memory" in error["message"]
        assert ask(adapter="absent").status_code == 400
        reply = (chat := Chat(server)).ask("Hello")
        assert reply["status"] == "failed"
        assert "out of memory" in reply["error"]

        (tmp_path / "full").unlink()
        assert ask().status_code == 200
        assert chat.reply(replaces=reply["id"])["status"] == "length"
