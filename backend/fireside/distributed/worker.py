"""A follower's end: holds one rank's part of every layer, and does to it what the leader does to its own."""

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
from fireside.distributed.group import FORMING, Group, open_store
from fireside.distributed.messages import Answer, Invitation, Link, Order
from fireside.errors import FiresideError, describe_failure
from fireside.loader.device_memory import measure
from fireside.loader.loading import load_shard
from fireside.model.decoder import Decoder
from fireside.model.runner import Forward, as_bytes

_PARTING_SECONDS = 5.0


def follow(invitation: str) -> NoReturn:
    """Obey the leader that sent `invitation`. The process exits as soon as that one closes or dies."""
    invited = msgspec.json.decode(invitation, type=Invitation)
    try:
        connection = socket.create_connection((invited.host, invited.port), FORMING.total_seconds())
        connection.sendall(invited.secret.encode())
    except OSError as error:
        print(f"Rank {invited.rank} cannot reach its leader at {invited.host}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    connection.settimeout(None)
    if sys.platform == "linux":  # so that beats which a vanished machine never acknowledges end the connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 60_000)
    link, orders = Link[Order](connection, msgspec.msgpack.Decoder(Order)), SimpleQueue[Order]()

    def beat() -> None:
        link.send(messages.Beat())
        time.sleep(messages.BEAT_SECONDS)

    # On threads of their own, so that the leader's end is noticed even while loading or inside a collective.
    _while_linked(lambda: orders.put(link.receive()))
    _while_linked(beat)
    follower = _Follower(invited, connection.getsockname()[0])
    try:
        while True:
            if answer := follower.obey(orders.get()):
                link.send(answer)
    except Exception as error:
        with suppress(OSError):
            link.send(messages.Failed(describe_failure(error)))
        if not isinstance(error, FiresideError | RuntimeError | OSError):  # the last two are as a rule another's death
            traceback.print_exc()
        time.sleep(_PARTING_SECONDS)  # the leader must hear the cause before it feels the effect
    os._exit(1)


def _while_linked(action: Callable[[], None]) -> None:
    def repeat() -> None:
        try:
            while True:
                action()
        finally:
            os._exit(0)

    threading.Thread(target=repeat, daemon=True).start()


class _Follower:
    # Each is set by the first order of its kind, and they come in this order.
    _device: torch.device
    _decoder: Decoder
    _forward: Forward
    _frames: torch.Tensor

    def __init__(self, invitation: Invitation, address: str) -> None:
        self._invitation, self._address = invitation, address

    def obey(self, order: Order) -> Answer | None:
        match order:
            case messages.Measure(device):
                self._device = torch.device(device)
                return measure(device)
            case messages.Load():
                return self._load(order)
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
                self._forward.read(order)
            case messages.Predict(wanted):
                self._forward.predict(wanted)
            case messages.CopyFrame(source, target):
                self._frames[:, target] = self._frames[:, source]
            case messages.FetchFrame(frame):
                return messages.Frame(bytearray(self._frames[:, frame].cpu().numpy().data))
            case messages.StoreFrame(frame, data):
                self._frames[:, frame] = torch.frombuffer(data, dtype=torch.uint8).view(len(self._frames), -1)
        return None

    def _load(self, order: messages.Load) -> messages.Loaded:
        invited, options = self._invitation, order.options
        if options.threads:
            torch.set_num_threads(options.threads)
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        store = open_store(invited.host, order.store)
        group = Group(store, invited.rank, options.tensor_parallel, self._address, self._device, order.nccl)
        self._decoder = load_shard(order.model, options, str(self._device), group)
        return messages.Loaded(f"{self._decoder.identity} {self._decoder.kernels.name}", self._decoder.weight_bytes)


if __name__ == "__main__":
    follow(sys.stdin.read())
