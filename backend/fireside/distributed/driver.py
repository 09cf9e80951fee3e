"""The leader's end: starts the followers, gives them orders and watches over them.

Ranks that are out of step cannot be brought back, so the first failure of any ends them all.
"""

import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import TypeVar

import msgspec
import torch

from fireside.distributed.group import Group, open_store
from fireside.distributed.launching import Launcher, Process
from fireside.distributed.messages import Answer, Beat, Failed, Invitation, Link, Load, Message, Order, read_exactly
from fireside.errors import CLOSED, DeviceError, describe_failure

JOIN_SECONDS = 120.0
SILENCE_SECONDS = 30.0
_GREETING_SECONDS = 5.0
_LAST_WORDS_SECONDS = 1.0  # for the cause of a failure to arrive after its effect
_SECRET_BYTES = 32

Wanted = TypeVar("Wanted", bound=Message)


class Team:
    def __init__(self, launcher: Launcher, ranks: int) -> None:
        """Returns once every follower has joined."""
        self.ranks = ranks
        self.on_failure: Callable[[], None] = lambda: None  # called on any thread
        self._host = launcher.host
        # On one computer, ranks meet in a file: a store on a port asks the DNS for names, which can take seconds.
        self._folder = TemporaryDirectory("-ranks", ignore_cleanup_errors=True) if launcher.shares_devices else None
        self._processes: dict[int, Process] = {}
        self._connections: list[socket.socket] = []
        self._links: dict[int, Link[Answer]] = {}
        self._answers = {rank: SimpleQueue[Answer | None]() for rank in range(1, ranks)}
        self._group: Group | None = None
        self._ending = threading.Lock()
        self._ended = threading.Event()
        self._cause = ""
        try:
            with self._listen() as door:
                invited = {secrets.token_hex(_SECRET_BYTES // 2): rank for rank in range(1, ranks)}
                for secret, rank in invited.items():
                    invitation = Invitation(self._host, door.getsockname()[1], rank, secret)
                    self._processes[rank] = launcher.start(rank, msgspec.json.encode(invitation).decode())
                self._admit(door, invited)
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

    def form_group(self, device: torch.device, order: Load) -> Group:
        """Send the order to load, which starts with forming the group."""
        if self._folder:
            order = msgspec.structs.replace(order, store=f"{self._folder.name}/store")
            store = open_store(self._host, order.store)
        else:
            door = self._listen()  # left to itself, the store would listen on every address
            order = msgspec.structs.replace(order, store=door.getsockname()[1])
            store = open_store(self._host, order.store, is_master=True, master_listen_fd=door.detach())
        with self.doing(order):
            self._group = Group(store, 0, self.ranks, self._host, device, order.nccl)
            return self._group

    def tell(self, order: Order) -> None:
        self.tell_each([order] * (self.ranks - 1))

    def tell_each(self, orders: Sequence[Order]) -> None:
        """One for each follower. Any thread may call this."""
        self.check()
        for rank, order in enumerate(orders, 1):
            try:
                self._links[rank].send(order)
            except OSError:
                raise self._blame(f"Rank {rank} cannot be reached.") from None

    def hear(self, kind: type[Wanted]) -> list[Wanted]:
        """Each follower's next answer."""
        answers: list[Wanted] = []
        for queue in self._answers.values():
            self.check()
            answer = queue.get()
            self.check()
            assert isinstance(answer, kind)
            answers.append(answer)
        return answers

    @contextmanager
    def doing(self, order: Order) -> Iterator[None]:
        """For the leader's part in what the followers are told to do."""
        self.tell(order)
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

    def _admit(self, door: socket.socket, invited: dict[str, int]) -> None:
        door.settimeout(0.1)
        deadline = time.monotonic() + JOIN_SECONDS
        while invited:
            self.check()
            for rank in invited.values():
                if fate := self._processes[rank].fate():
                    raise DeviceError(f"Rank {rank} {fate} before it joined. Its own output has the details.")
                if time.monotonic() > deadline:
                    raise DeviceError(
                        f"Rank {rank} did not join within {JOIN_SECONDS:g} s. Check that it can reach {self._host}."
                    )
            with suppress(OSError):
                connection, _ = door.accept()
                self._connections.append(connection)
                connection.settimeout(_GREETING_SECONDS)
                if guest := invited.pop(read_exactly(connection, _SECRET_BYTES).decode("latin-1"), None):
                    connection.settimeout(SILENCE_SECONDS)
                    self._links[guest] = Link(connection, msgspec.msgpack.Decoder(Answer))
                    threading.Thread(target=self._watch, args=[guest], name="fireside-rank", daemon=True).start()

    def _watch(self, rank: int) -> None:
        try:
            while not isinstance(answer := self._links[rank].receive(), Failed):
                if not isinstance(answer, Beat):
                    self._answers[rank].put(answer)
            time.sleep(_LAST_WORDS_SECONDS / 4)  # it may only have tripped over another's death
            cause = f"Rank {rank} failed. {answer.message}"
        except TimeoutError:
            cause = f"Rank {rank} has been silent for {SILENCE_SECONDS:g} s. Load the model again."
        except (OSError, msgspec.DecodeError):
            self._ended.wait(_LAST_WORDS_SECONDS / 10)  # for it to finish dying
            cause = f"Rank {rank} {self._processes[rank].fate() or 'has gone'}. Load the model again."
        if self._end(cause):
            self.on_failure()

    def _blame(self, guess: str) -> DeviceError:
        self._ended.wait(_LAST_WORDS_SECONDS)
        if self._end(guess):
            self.on_failure()
        return DeviceError(self._cause)

    def _end(self, cause: str) -> bool:
        """Says whether this was the first cause."""
        with self._ending:
            if self._cause:
                return False
            self._cause = cause
        try:
            for queue in self._answers.values():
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
