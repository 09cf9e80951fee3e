"""Joins a Ray cluster, or says soon why it cannot. Left to itself, Ray keeps trying for minutes."""

import logging
import os
import re
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from fireside.errors import DeviceError, OptionError

REACH_SECONDS = 3
JOIN_SECONDS = 15

_ADDRESS = re.compile(r"\[?([\w.:-]+)\]?:(\d{1,5})", re.ASCII)
_PROBE_SCRIPT = "import sys, ray; ray.init(sys.argv[1])"
_START = "Start one with `ray start --head`, or check the address and the firewall."

# Ray allows a process one connection, so its users are counted for the process.
_lock = threading.Lock()
_users: list[str] = []


@contextmanager
def joined(address: str) -> Iterator[None]:
    """A connection that the program made itself is used, and left open."""
    with _lock:
        if not ray.is_initialized():
            # Ray would read the variable too, but some of its values start a cluster, and Fireside only joins one.
            head = (os.environ.get("RAY_ADDRESS") or "auto") if address == "auto" else address
            _probe(head)
            ray.init(head, logging_level=logging.ERROR)
            is_ours = True
        else:
            _check_is_joined_to(address)
            is_ours = bool(_users)
        if is_ours:
            _users.append(address)
    try:
        yield
    finally:
        with _lock:
            if is_ours:
                _users.remove(address)
                if not _users:
                    ray.shutdown()  # or Ray would end this process if the cluster were stopped later


def _probe(address: str) -> None:
    """In a process of its own, because an attempt cannot be interrupted."""
    if address != "auto":
        try:
            socket.create_connection(_host_and_port(address), REACH_SECONDS).close()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise DeviceError(f"No Ray cluster answers at {address} ({cause}). {_START}") from None
    try:
        command = [sys.executable, "-P", "-c", _PROBE_SCRIPT, address]
        trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=JOIN_SECONDS)
    except subprocess.TimeoutExpired:
        raise DeviceError(
            f"Ray at {address} did not let this machine in within {JOIN_SECONDS} s. Check that this is the head's "
            f"address, and that this machine has joined it: ray start --address={address} --num-cpus=0 --num-gpus=0"
        ) from None
    if trial.returncode:
        said = re.split(r"(?m)^[\w.]+Error: ", trial.stderr.decode(errors="replace"))[-1]
        cause = " ".join(said.split())[:500]
        if "Could not find any running Ray" in cause:
            raise DeviceError("No Ray cluster runs on this machine. Start or join one with `ray start`.")
        raise DeviceError(f"Ray at {address} cannot be joined. It says: {cause}")


def _check_is_joined_to(address: str) -> None:
    present = ray.get_runtime_context().gcs_address
    if address not in ("auto", present, *_users):
        raise OptionError(f"This program has already joined Ray at {present}. Give that address, or auto.")


def _host_and_port(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[2]) >= 2**16:
        raise OptionError(f"Bad value for ray: {address!r:.80}. Give the head's HOST:PORT, such as head:6379, or auto.")
    return match[1], int(match[2])
