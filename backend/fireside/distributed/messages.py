"""What a driver and a worker say to each other, on a connection whose end also tells that the other has gone."""

import socket
import struct
import threading
from typing import Generic, TypeVar

import msgspec

from fireside.checkpoints.source import Synthetic
from fireside.kernels.paging import Sizes, Span
from fireside.options import ModelOptions

HEARTBEAT_SECONDS = 1.0

_LENGTH = struct.Struct("<Q")


class Rendezvous(msgspec.Struct, frozen=True):
    host: str
    port: int
    rank: int
    secret: str  # its own, and the first thing that it sends


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Measure(Message, frozen=True):
    device: str


class Load(Message, frozen=True):
    model: str | Synthetic
    options: ModelOptions
    nccl: bool
    store: str | int = 0  # where the group forms: a file, or else a port of the driver's


class Allocate(Message, frozen=True):
    sizes: Sizes


class StepInput(Message, frozen=True):
    spans: list[Span]
    adapters: list[int]  # each span's, or -1
    block_tables: list[tuple[int, int, int, list[int]]]  # what has changed: group, slot, first index and blocks
    # With recurrent layers, for each span: the block to start from or -1, and those to store to, by tokens seen.
    states: list[tuple[int, dict[int, int]]]
    rope_axes: list[tuple[int, int, int]] = []  # each row's, if any differ from its position
    bidirectional: list[tuple[int, Span]] = []  # see `StepPictures`


class Replay(Message, frozen=True):
    step: StepInput


class ComputeLogits(Message, frozen=True):
    rows: list[int]


class CopyBlock(Message, frozen=True):
    group: int
    source: int
    target: int


class ClearBlock(Message, frozen=True):
    group: int
    block: int


class FetchBlock(Message, frozen=True):
    group: int
    block: int


class StoreBlock(Message, frozen=True):
    group: int
    block: int
    data: bytearray


class Usage(Message, frozen=True):
    place: str  # the same for ranks that share the device
    free_bytes: int
    peak_bytes: int


class Loaded(Message, frozen=True):
    identity: str
    weight_bytes: int


class Allocated(Message, frozen=True):
    block_bytes: list[int]  # for each group


class Block(Message, frozen=True):
    data: bytearray


class Failed(Message, frozen=True):
    message: str


class Heartbeat(Message, frozen=True):
    pass


BlockCommand = CopyBlock | ClearBlock | FetchBlock | StoreBlock
Command = Measure | Load | Allocate | StepInput | Replay | ComputeLogits | BlockCommand
Response = Usage | Loaded | Allocated | Block | Failed | Heartbeat
Received = TypeVar("Received")


class Channel(Generic[Received]):
    """Any thread may send, and one receives. Both raise OSError once the other end has gone."""

    def __init__(self, connection: socket.socket, decoder: "msgspec.msgpack.Decoder[Received]") -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection, self._decoder = connection, decoder
        self._sending = threading.Lock()

    def send(self, message: Message) -> None:
        body = msgspec.msgpack.encode(message)
        with self._sending:
            self._connection.sendall(_LENGTH.pack(len(body)) + body)

    def receive(self) -> Received:
        (length,) = _LENGTH.unpack(read_exactly(self._connection, _LENGTH.size))
        return self._decoder.decode(read_exactly(self._connection, length))


def read_exactly(connection: socket.socket, length: int) -> bytearray:
    data = bytearray(length)
    rest = memoryview(data)
    while rest:
        if not (count := connection.recv_into(rest)):
            raise ConnectionError("the connection was closed")
        rest = rest[count:]
    return data
