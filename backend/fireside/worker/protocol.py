"""What the web process and its children say to each other: lists of typed messages, each list in one frame."""

import os
import struct
import sys
from collections.abc import Iterator, Sequence
from typing import IO, Any, Literal

import msgspec

from fireside.engine_api.messages import Event, GenerationRequest, Status
from fireside.loader.info import ModelInfo
from fireside.options import ModelOptions
from fireside.progress import Progress
from fireside.speech.messages import Transcribe, Transcript

_LENGTH = struct.Struct("<I")

EmbeddingRole = Literal["query", "document"]


class Load(msgspec.Struct, frozen=True, tag=True):
    """Answered with Ready or Refused."""

    model: str
    options: ModelOptions
    cache_folder: str | None


class Check(msgspec.Struct, frozen=True, tag=True):
    """Fetches a model and checks all that needs none of its memory. Answered with Done or Refused; Load may follow."""

    model: str
    options: ModelOptions


class Download(msgspec.Struct, frozen=True, tag=True):
    """Only fetches a model. Answered with Done or Refused, and cancelled by ending the child."""

    model: str


class Resize(msgspec.Struct, frozen=True, tag=True):
    """Answered with Ready or Refused."""

    context: int | None
    prefill_chunk: int | None


class Cancel(msgspec.Struct, frozen=True, tag=True):
    request: int


class Forget(msgspec.Struct, frozen=True, tag=True):
    """Sent back once their pages are gone."""

    owners: list[str]


class Embed(msgspec.Struct, frozen=True, tag=True):
    """For a child of its own. Answered with Embedded, BadInput, or Refused if the model cannot be had."""

    model: str
    texts: list[str]
    role: EmbeddingRole | None


class Embedded(msgspec.Struct, frozen=True, tag=True):
    vectors: list[bytes]  # float32, each of length 1
    tokens: int


class BadInput(msgspec.Struct, frozen=True, tag=True):
    message: str


class Progressed(msgspec.Struct, frozen=True, tag=True):
    progress: Progress


class Ready(msgspec.Struct, frozen=True, tag=True):
    info: ModelInfo


class Done(msgspec.Struct, frozen=True, tag=True):
    pass


class Refused(msgspec.Struct, frozen=True, tag=True):
    message: str


EngineCommand = Load | Resize | GenerationRequest | Cancel | Forget
Command = Check | Download | Embed | Transcribe | EngineCommand
Report = Progressed | Ready | Done | Refused | Forget | Embedded | Transcript | BadInput | Event | Status


def frame_of(messages: Sequence[Command | Report]) -> bytes:
    body = msgspec.msgpack.encode(messages)
    return _LENGTH.pack(len(body)) + body


def take_stdout() -> IO[bytes]:
    """The child's pipe for frames. What a library prints then goes to standard error, and not inside a frame."""
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return output


def write_frame(pipe: IO[bytes], frame: bytes) -> None:
    pipe.write(frame)
    pipe.flush()


def read_commands(pipe: IO[bytes]) -> Iterator[Command]:
    return _read(pipe, msgspec.msgpack.Decoder(list[Command]))


def read_reports(pipe: IO[bytes]) -> Iterator[Report]:
    return _read(pipe, msgspec.msgpack.Decoder(list[Report]))


def _read(pipe: IO[bytes], decoder: msgspec.msgpack.Decoder[Any]) -> Iterator[Any]:
    """Ends when the other process does, even in the middle of a frame."""
    while len(header := pipe.read(_LENGTH.size)) == _LENGTH.size:
        (length,) = _LENGTH.unpack(header)
        body = pipe.read(length)
        if len(body) < length:
            return
        yield from decoder.decode(body)
