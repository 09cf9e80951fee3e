"""The driver's end: starts the workers, gives them commands and watches over them.

Ranks that are out of step cannot be brought back, so the first failure of any ends them all.
"""

import secrets
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import TypeVar

import msgspec
import torch

from fireside.distributed.group import TensorParallelGroup, open_store
from fireside.distributed.launching import Launcher, Process
from fireside.distributed.messages import (
    Channel,
    Command,
    Failed,
    Heartbeat,
    Load,
    Message,
    Rendezvous,
    Response,
    read_exactly,
)
from fireside.errors import CLOSED, DeviceError, describe_failure

JOIN_SECONDS = 120.0
SILENCE_SECONDS = 30.0
_GREETING_SECONDS = 5.0
_CAUSE_GRACE_SECONDS = 1.0  # for the cause of a failure to arrive after its effect
_SECRET_BYTES = 32

Wanted = TypeVar("Wanted", bound=Message)


class Driver:
    def __init__(self, launcher: Launcher, ranks: int) -> None:
        """Returns once every worker has joined."""
        self.ranks = ranks
        self.failure = Future[None]()  # done, on any thread, when a rank fails
        self._host = launcher.host
        # On one computer, ranks meet in a file: a store on a port asks the DNS for names, which can take seconds.
        self._folder = TemporaryDirectory("-ranks", ignore_cleanup_errors=True) if launcher.shares_devices else None
        self._processes: dict[int, Process] = {}
        self._connections: list[socket.socket] = []
        self._channels: dict[int, Channel[Response]] = {}
        self._responses = {rank: SimpleQueue[Response | None]() for rank in range(1, ranks)}
        self._group: TensorParallelGroup | None = None
        self._ending = threading.Lock()
        self._ended = threading.Event()
        self._cause = ""
        try:
            with self._listen() as listener:
                invited = {secrets.token_hex(_SECRET_BYTES // 2): rank for rank in range(1, ranks)}
                for secret, rank in invited.items():
                    rendezvous = Rendezvous(self._host, listener.getsockname()[1], rank, secret)
                    self._processes[rank] = launcher.start(rank, msgspec.json.encode(rendezvous).decode())
                self._admit(listener, invited)
        except BaseException:
            self.close()
            raise

    @property
    def has_ended(self) -> bool:
        return bool(self._cause)

    def check(self) -> None:
        """Raises if a rank has failed."""
        if self._cause:
            raise DeviceError(self._cause)

    def form_group(self, device: torch.device, command: Load) -> TensorParallelGroup:
        """Send the command to load, which starts with forming the group."""
        if self._folder:
            command = msgspec.structs.replace(command, store=f"{self._folder.name}/store")
            store = open_store(self._host, command.store)
        else:
            listener = self._listen()  # left to itself, the store would listen on every address
            command = msgspec.structs.replace(command, store=listener.getsockname()[1])
            store = open_store(self._host, command.store, is_master=True, master_listen_fd=listener.detach())
        with self.executing(command):
            self._group = TensorParallelGroup(store, 0, self.ranks, self._host, device, command.nccl)
            return self._group

    def send(self, command: Command) -> None:
        self.send_each([command] * (self.ranks - 1))

    def send_each(self, commands: Sequence[Command]) -> None:
        """One for each worker. Any thread may call this."""
        self.check()
        for rank, command in enumerate(commands, 1):
            try:
                self._channels[rank].send(command)
            except OSError:
                raise self._blame(f"Rank {rank} cannot be reached.") from None

    def receive(self, kind: type[Wanted]) -> list[Wanted]:
        """Each worker's next response."""
        responses: list[Wanted] = []
        for queue in self._responses.values():
            self.check()
            response = queue.get()
            self.check()
            assert isinstance(response, kind)
            responses.append(response)
        return responses

    @contextmanager
    def executing(self, command: Command) -> Iterator[None]:
        """For the driver's part in what the workers are told to do."""
        self.send(command)
        try:
            yield
        except Exception as error:
            raise self._blame(f"Rank 0 failed. {describe_failure(error)}") from error
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._end(CLOSED)
        self._ended.wait()
        self._group = None

    def _listen(self) -> socket.socket:
        try:
            return socket.create_server(
                (self._host, 0), family=socket.AF_INET6 if ":" in self._host else socket.AF_INET
            )
        except OSError as error:
            raise DeviceError(f"The ranks cannot meet at {self._host} ({error}). Check the network.") from None

    def _admit(self, listener: socket.socket, invited: dict[str, int]) -> None:
        listener.settimeout(0.1)
        deadline = time.monotonic() + JOIN_SECONDS
        while invited:
            self.check()
            for rank in invited.values():
                if exit_reason := self._processes[rank].exit_reason():
                    raise DeviceError(f"Rank {rank} {exit_reason} before it joined. Its own output has the details.")
                if time.monotonic() > deadline:
                    raise DeviceError(
                        f"Rank {rank} did not join within {JOIN_SECONDS:g} s. Check that it can reach {self._host}."
                    )
            with suppress(OSError):
                connection, _ = listener.accept()
                self._connections.append(connection)
                connection.settimeout(_GREETING_SECONDS)
                if guest := invited.pop(read_exactly(connection, _SECRET_BYTES).decode("latin-1"), None):
                    connection.settimeout(SILENCE_SECONDS)
                    self._channels[guest] = Channel(connection, msgspec.msgpack.Decoder(Response))
                    threading.Thread(target=self._watch, args=[guest], name="fireside-rank", daemon=True).start()

    def _watch(self, rank: int) -> None:
        try:
            while not isinstance(response := self._channels[rank].receive(), Failed):
                if not isinstance(response, Heartbeat):
                    self._responses[rank].put(response)
            time.sleep(_CAUSE_GRACE_SECONDS / 4)  # it may only have tripped over another's death
            cause = f"Rank {rank} failed. {response.message}"
        except TimeoutError:
            cause = f"Rank {rank} has been silent for {SILENCE_SECONDS:g} s. Load the model again."
        except (OSError, msgspec.DecodeError):
            self._ended.wait(_CAUSE_GRACE_SECONDS / 10)  # for it to finish dying
            cause = f"Rank {rank} {self._processes[rank].exit_reason() or 'has gone'}. Load the model again."
        if self._end(cause):
            self.failure.set_result(None)

    def _blame(self, fallback: str) -> DeviceError:
        self._ended.wait(_CAUSE_GRACE_SECONDS)
        if self._end(fallback):
            self.failure.set_result(None)
        return DeviceError(self._cause)

    def _end(self, cause: str) -> bool:
        """Says whether this was the first cause."""
        with self._ending:
            if self._cause:
                return False
            self._cause = cause
        try:
            for queue in self._responses.values():
                queue.put(None)
            for connection in self._connections:
                with suppress(OSError), connection:
                    connection.shutdown(socket.SHUT_RDWR)
            for process in self._processes.values():
                process.stop()
            if self._group:
                self._group.abort()
            if self._folder:
                self._folder.cleanup()
        finally:
            self._ended.set()
        return True
