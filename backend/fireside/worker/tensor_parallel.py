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
from fireside.model.runner import ModelRunner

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
    _while_connected(lambda: commands.put(channel.receive()))
    _while_connected(beat)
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


def _while_connected(action: Callable[[], None]) -> None:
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
    _runner: ModelRunner
    _caches: list[list[torch.Tensor]]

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
                    del self._runner, self._caches  # the old cache must go before the new one is made
                self._decoder = self._decoder.with_context(sizes.context)
                self._runner = ModelRunner(self._decoder, sizes)
                self._caches = [self._runner.cache_of(group) for group in range(len(self._runner.groups))]
                if self._device.type == "cuda":
                    self._runner.warm_up()
                return messages.Allocated([sum(part[:, 0].numel() for part in parts) for parts in self._caches])
            case messages.Replay(step):
                self._runner.replay(step)
            case messages.StepInput():
                self._runner.forward(command)
            case messages.ComputeLogits(rows):
                self._runner.compute_logits(rows)
            case messages.CopyBlock(group, source, target):
                for part in self._caches[group]:
                    part[:, target] = part[:, source]
            case messages.ClearBlock(group, block):
                for part in self._caches[group]:
                    part[:, block].zero_()
            case messages.FetchBlock(group, block):
                return messages.Block(
                    bytearray().join(part[:, block].cpu().numpy().tobytes() for part in self._caches[group])
                )
            case messages.StoreBlock(group, block, data):
                rest = torch.frombuffer(data, dtype=torch.uint8)
                for part in self._caches[group]:
                    size = part[:, block].numel()
                    part[:, block], rest = rest[:size].view(len(part), -1), rest[size:]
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
