"""A worker's end: holds one rank's part of every layer, and does to it what the driver does to its own."""

import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import NoReturn

import msgspec
import torch

from fireside.distributed import messages
from fireside.distributed.group import INIT_TIMEOUT, TensorParallelGroup, open_store
from fireside.distributed.messages import Channel, Command, Rendezvous, Response
from fireside.errors import FiresideError, describe_failure
from fireside.loader.device_memory import measure
from fireside.loader.loading import load_shard
from fireside.model.decoder import Decoder
from fireside.model.runner import Forward, as_bytes

_PARTING_SECONDS = 5.0


def run_worker(rendezvous: str) -> NoReturn:
    """Obey the driver that sent `rendezvous`. The process exits as soon as that one closes or dies."""
    invited = msgspec.json.decode(rendezvous, type=Rendezvous)
    try:
        connection = socket.create_connection((invited.host, invited.port), INIT_TIMEOUT.total_seconds())
        connection.sendall(invited.secret.encode())
    except OSError as error:
        print(f"Rank {invited.rank} cannot reach its driver at {invited.host}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    connection.settimeout(None)
    if sys.platform == "linux":  # so that beats which a vanished machine never acknowledges end the connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 60_000)
    channel, commands = Channel[Command](connection, msgspec.msgpack.Decoder(Command)), SimpleQueue[Command]()

    def beat() -> None:
        channel.send(messages.Heartbeat())
        time.sleep(messages.HEARTBEAT_SECONDS)

    # On threads of their own, so that the driver's end is noticed even while loading or inside a collective.
    _while_linked(lambda: commands.put(channel.receive()))
    _while_linked(beat)
    worker = _Worker(invited, connection.getsockname()[0])
    try:
        while True:
            if response := worker.execute(commands.get()):
                channel.send(response)
    except Exception as error:
        with suppress(OSError):
            channel.send(messages.Failed(describe_failure(error)))
        if not isinstance(error, FiresideError | RuntimeError | OSError):  # the last two are as a rule another's death
            traceback.print_exc()
        time.sleep(_PARTING_SECONDS)  # the driver must hear the cause before it feels the effect
    os._exit(1)


def _while_linked(action: Callable[[], None]) -> None:
    def repeat() -> None:
        try:
            while True:
                action()
        finally:
            os._exit(0)

    threading.Thread(target=repeat, daemon=True).start()


class _Worker:
    # Each is set by the first command of its kind, and they come in this order.
    _device: torch.device
    _decoder: Decoder
    _forward: Forward
    _frames: torch.Tensor

    def __init__(self, rendezvous: Rendezvous, address: str) -> None:
        self._rendezvous, self._address = rendezvous, address

    def execute(self, command: Command) -> Response | None:
        match command:
            case messages.Measure(device):
                self._device = torch.device(device)
                return measure(device)
            case messages.Load():
                return self._load(command)
            case messages.Allocate(sizes):
                with suppress(AttributeError):
                    del self._forward, self._frames  # the old cache must go before the new one is made
                self._decoder = self._decoder.with_context(sizes.context)
                self._forward = Forward(self._decoder, sizes)
                self._frames = as_bytes(self._forward.caches[0])
                if self._device.type == "cuda":
                    self._forward.warm_up()
                return messages.Allocated(self._frames[:, 0].numel())
            case messages.Replay(rows):
                self._forward.replay(rows)
            case messages.Rows():
                self._forward.read(command)
            case messages.Predict(wanted):
                self._forward.predict(wanted)
            case messages.CopyFrame(source, target):
                self._frames[:, target] = self._frames[:, source]
            case messages.FetchFrame(frame):
                return messages.Frame(bytearray(self._frames[:, frame].cpu().numpy().data))
            case messages.StoreFrame(frame, data):
                self._frames[:, frame] = torch.frombuffer(data, dtype=torch.uint8).view(len(self._frames), -1)
        return None

    def _load(self, command: messages.Load) -> messages.Loaded:
        invited, options = self._rendezvous, command.options
        if options.threads:
            torch.set_num_threads(options.threads)
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        store = open_store(invited.host, command.store)
        group = TensorParallelGroup(
            store, invited.rank, options.tensor_parallel, self._address, self._device, command.nccl
        )
        self._decoder = load_shard(command.model, options, str(self._device), group)
        return messages.Loaded(f"{self._decoder.identity} {self._decoder.kernels.name}", self._decoder.weight_bytes)


if __name__ == "__main__":
    run_worker(sys.stdin.read())
