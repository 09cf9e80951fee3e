"""Has the last release write a data folder with its caches, and opens that with this checkout.

python -m tests.faults.from_release [COMMIT]
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fireside.chat.store import file
from tests.faults.test_formats import part_like
from tests.support.client import WORDS, Chat
from tests.support.server import APP, Server, idle
from tests.support.tiny import write_tiny_model

RELEASE = "51ab2e5"
LARGE_ENOUGH_TO_CACHE = {"layers": 4, "hidden_size": 256, "inner_size": 6400}
# It lacks the options that `Server` gives for the small models.
_OLD_APP = """
import runpy, sys
start = sys.argv.index("--embedding-model")
del sys.argv[start : start + 4]
import fireside
assert fireside.__file__.startswith({tree!r}), fireside.__file__
runpy.run_path({tree!r} + "/app.py", run_name="__main__")
"""
# An editable install's finder comes before PYTHONPATH, in the engine's process too.
_SITECUSTOMIZE = """
import sys
sys.meta_path[:] = [each for each in sys.meta_path if not type(each).__module__.startswith("_editable_")]
"""


def server_on(folder, model, **options):
    environment = os.environ | {"FIRESIDE_CACHE_DIR": str(folder / "made")} | options.pop("environment", {})
    arguments = "--threads", "1", "--bits", "4", "--kernels", "reference"  # so the release needs no build
    return Server(folder / "data", model, *arguments, environment=environment, **options)


def contents(folder, pattern):
    return {path.name: path.read_bytes() for path in folder.glob(pattern)}


def next_tokens(server, chat):
    chat.api = server.api
    reply = chat.ask("And then?")
    return reply["usage"], server.api.get(f"{chat.path}/messages/{reply['id']}/tokens")


def main(commit=RELEASE):
    with tempfile.TemporaryDirectory() as scratch:
        tree, old, cold = (Path(scratch, name) for name in ("tree", "old", "cold"))
        tree.mkdir()
        archive = subprocess.check_output(["git", "archive", commit, "app.py", "backend"], cwd=APP.parent)
        subprocess.run(["tar", "x", "-C", tree], input=archive, check=True)
        (tree / "backend/sitecustomize.py").write_text(_SITECUSTOMIZE)
        model = write_tiny_model(Path(scratch, "model"), **LARGE_ENOUGH_TO_CACHE)
        program = sys.executable, "-c", _OLD_APP.format(tree=str(tree))
        with server_on(old, model, program=program, environment={"PYTHONPATH": str(tree / "backend")}) as server:
            chat = Chat(server, sampling=WORDS | {"temperature": 0, "max_tokens": 4, "logprobs": 3})
            chat.ask("Once upon a time. " * 8)
            idle(server)
            exported = server.api.get("/export")
        pages, weights = contents(old, "data/cache/*.page"), contents(old, "made/weights/*/*.safetensors")
        assert pages
        assert weights
        shutil.copytree(old / "data", cold / "data", ignore=shutil.ignore_patterns("cache"))

        with server_on(old, model) as server:
            assert part_like(server.api.get("/export"), exported) == exported
            usage, tokens = next_tokens(server, chat)
            assert "Traceback" not in server.output(), server.output()
        with server_on(cold, model) as server:
            assert next_tokens(server, chat)[1] == tokens, "the old caches have changed the reply"
        assert [file.inspect(each, "integrity_check") for each in old.glob("data/backups/upgrade-*")] == [1]
        for kind, before, now in (
            ("pages", pages, contents(old, "data/cache/*.page")),
            ("weight files", weights, contents(old, "made/weights/*/*.safetensors")),
        ):
            print(f"Of {len(before)} old {kind}, {len(before.items() & now.items())} are still there")
        print(f"All was there, and the next reply is the same as with no caches: {usage}")


if __name__ == "__main__":
    main(*sys.argv[1:])
