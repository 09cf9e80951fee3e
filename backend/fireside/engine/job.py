"""A sequence together with what becomes of its logits."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from fireside.engine.sampling.noise import Floats
from fireside.engine.scheduler import Sequence, Work
from fireside.kernels.sampling import DeviceSampling, Draw, Sample

# What the device sampled, or else the logits [rows, vocabulary], which last until the next step.
Outputs = list[Sample] | Floats


@dataclass(eq=False, kw_only=True)
class Job(Sequence, ABC):
    adapter: int = -1  # its place among the decoder's; the cache salt must tell adapters apart too
    is_seeded: bool = False
    done: bool = False
    rewound: bool = False  # it has taken back tokens, whose pages others may share, so it needs its blocks anew
    queue_position: int = 0
    device_sampling: DeviceSampling | None = None  # None if it must see the logits

    def device_draws(self, work: Work["Job"], row: int) -> list[Draw]:
        """For the outputs of `work`, which begin at that row of the logits. With none, the job gets the logits."""
        return []

    def note_position(self, position: int) -> None:
        self.queue_position = position

    @abstractmethod
    def update(self, work: Work["Job"], outputs: Outputs) -> None:
        """Take the results of a step, and set `done` if that was the last."""

    @abstractmethod
    def fail(self, message: str) -> None:
        """Tell whoever waits that the job cannot go on, and set `done`."""
