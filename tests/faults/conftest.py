"""Faults and odd inputs. A test that takes a `seed` runs once, or with `--seeds` as often as is wanted."""

import random
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.chat.conftest import database, listeners  # noqa: F401
from tests.server.conftest import tiny  # noqa: F401


def pytest_addoption(parser):
    parser.addoption("--seeds", default="1", metavar="[FIRST:]END", help="the seeds of the random tests")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(*map(int, metafunc.config.getoption("--seeds", "1").split(":"))))


@pytest.fixture
def chance(seed):
    return random.Random(seed)


class Disk(NamedTuple):
    path: Path  # for a command that begins with `prefix`
    seen: Path  # the same place, for the test
    prefix: tuple  # leaves the command no more rights than a user's, even where the tests run as root
    as_root: tuple

    def fill(self):
        with pytest.raises(OSError, match="No space"):
            (self.seen / "filler").write_bytes(bytes(DISK_BYTES))

    def empty(self):
        (self.seen / "filler").unlink()

    def make_read_only(self):
        subprocess.run([*self.as_root, "mount", "--bind", self.path, self.path], check=True)
        subprocess.run([*self.as_root, "mount", "-o", "remount,bind,ro", self.path], check=True)


DISK_BYTES = 16 * 2**20


@pytest.fixture
def disk(tmp_path):
    """A real file system that is small enough to fill. It is in a namespace of its own, and goes with the test."""
    (path := tmp_path / "disk").mkdir()
    hold = f'mount -t tmpfs -o size={DISK_BYTES} none "$0" && echo mounted && exec cat'
    command = ["sh", "-c", 'exec unshare --map-root-user --mount sh -c "$0" "$1"', hold, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs Linux, with user namespaces allowed")
        as_root = "nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"
        prefix = *as_root, "setpriv", "--bounding-set=-all", "--inh-caps=-all"
        yield Disk(path, Path(f"/proc/{holder.pid}/root{path}"), prefix, as_root)
