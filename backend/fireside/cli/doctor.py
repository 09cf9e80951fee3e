"""`fireside doctor`: what a bug report needs, with no conversation, name or model's path in it."""

import os
import platform
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path

import click
import psutil

from fireside import __version__
from fireside.cache_folder import cache_folder
from fireside.chat.store import backups, file
from fireside.chat.store.folder import DataFolder
from fireside.cli.checkout import find_checkout
from fireside.cli.data_folder import data_folder_option
from fireside.cli.kernel_check import PROBLEM, attempt
from fireside.gpus import list_gpus
from fireside.host_memory import free_host_bytes

CHECK_SECONDS = 120
# Those that change how a model runs, and hold no path or secret.
VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "FIRESIDE_CUDA_ARCHITECTURE",
    "FIRESIDE_INSTRUCTION_SET",
    "HF_HUB_OFFLINE",
    "NCCL_P2P_DISABLE",
)
OPTIONAL_PACKAGES = ("eventlet", "ray")


@click.command()
@data_folder_option
def command(folder: DataFolder) -> int:
    """Check the installation and print what a bug report needs. The status is 1 if there is a problem."""
    is_healthy = True
    for subject, result in _results(folder):
        is_healthy &= not result.startswith(PROBLEM)
        click.echo(f"{subject:<13}{_anonymized(result, folder)}")
    return 0 if is_healthy else 1


def _results(folder: DataFolder) -> Iterator[tuple[str, str]]:
    checks: dict[str, Callable[[], str]] = {
        "Fireside": _version,
        "Python": lambda: f"{platform.python_version()}, SQLite {sqlite3.sqlite_version}",
        "System": platform.platform,
        "Processor": _processor,
        "Memory": lambda: f"{_gigabytes(psutil.virtual_memory().total)}, {_gigabytes(free_host_bytes())} free",
        "NVIDIA": _driver,
        "Packages": _packages,
        "Variables": lambda: " ".join(f"{name}={os.environ[name]}" for name in VARIABLES if name in os.environ),
        "Page": _page,
        "Data folder": partial(_disk_usage, folder.path),
        "Database": partial(_database, folder),
        "Cache folder": partial(_disk_usage, cache_folder()),
    }
    for subject, check in checks.items():
        yield subject, attempt(check) or "none"
    yield from _kernels()


def _version() -> str:
    if not (checkout := find_checkout()):
        return f"{__version__}, installed as a package"
    return f"{__version__}, a checkout {_output('git', '-C', str(checkout), 'describe', '--always', '--dirty')}"


def _processor() -> str:
    name = _output("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()
    with suppress(OSError, IndexError):
        name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"{name}, {psutil.cpu_count(logical=False)} cores, {psutil.cpu_count()} threads"


def _driver() -> str:
    return "; ".join(
        f"{gpu.name}, {_gigabytes(gpu.total_bytes)}, {_gigabytes(gpu.free_bytes)} free, driver {gpu.driver}"
        if gpu.total_bytes
        else f"{gpu.name}, memory not reported, driver {gpu.driver}"
        for gpu in list_gpus()
    )


def _packages() -> str:
    present = {re.sub(r"[_.]", "-", each.name or "").lower(): each.version for each in metadata.distributions()}
    required = [line for line in metadata.requires("fireside") or [] if "extra ==" not in line]
    names = [*(re.split(r"[^\w-]", line)[0] for line in required), *OPTIONAL_PACKAGES]
    return ", ".join(f"{name} {present.get(name, 'absent')}" for name in sorted(names))


def _page() -> str:
    from fireside.server.routes.page import is_built  # late, as Flask may be what is broken

    return "built" if is_built() else f"{PROBLEM}It is not built. Install Fireside again, with a network."


def _disk_usage(folder: Path) -> str:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        return f"{PROBLEM}It cannot be written to. Make it a writable folder, or choose another."
    used = sum(file.size(path) for path in folder.rglob("*") if path.is_file())
    return f"{_gigabytes(used)}, {_gigabytes(shutil.disk_usage(nearest).free)} free"


def _database(folder: DataFolder) -> str:
    if not folder.database.exists():
        return ""
    version, backup = file.inspect(folder.database, "quick_check"), backups.latest(folder)
    megabytes = file.size(folder.database) / 1e6
    return f"sound, format {version}, {megabytes:,.1f} MB, latest backup: {backup.name if backup else 'none'}"


def _kernels() -> Iterator[tuple[str, str]]:
    """In a process of their own, because a broken library may crash or hang where it should raise."""
    command = [sys.executable, "-P", "-m", "fireside.cli.kernel_check"]
    try:
        ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=CHECK_SECONDS)
        output, status = ended.stdout, ended.returncode
        failure = f"crashed ({signal.strsignal(-status) if status < 0 else f'status {status}'})"
    except subprocess.TimeoutExpired as late:
        output, failure = late.stdout or b"", f"gave no answer in {CHECK_SECONDS} s"
    for subject, result in re.findall(r"(?m)^(.+)\t(.*)$", output.decode(errors="replace")):
        yield subject, result or f"{PROBLEM}The check {failure}. Install PyTorch and Fireside again."


def _anonymized(text: str, folder: DataFolder) -> str:
    """Errors quote paths, and paths name people and their projects."""
    places = {Path.home(): "~", folder.path: "DATA", cache_folder(): "CACHE", Path(sys.prefix): "PYTHON"}
    places[Path(__file__).resolve().parents[1]] = "FIRESIDE"
    for path in sorted(places, key=lambda path: -len(path.parts)):
        if path.name:
            text = text.replace(str(path), places[path])
    return text


def _output(*command: str) -> str:
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, timeout=10).strip()
    except (OSError, subprocess.SubprocessError):
        return ""


def _gigabytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB"
