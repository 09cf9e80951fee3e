"""What the engine asks of a backend that samples beside the logits. `fireside.engine.sampling` defines the results."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

MAX_VOCABULARY = 2**19
MAX_ALTERNATIVES = 20
PENDING_LAUNCHES = 16  # how many may be made before the first one's results are read

Mask = NDArray[np.bool_]  # for each token of the vocabulary, whether it may be drawn


@dataclass(frozen=True)
class DeviceSampling:
    """One sequence's settings."""

    seed: int  # 32 bits
    prompt_tokens: int  # presence and frequency count what follows these
    biases: dict[int, float]  # -inf bans a token
    breakers: list[bytes]  # DRY's
    logprobs: int | None
    repetition_penalty: float
    repetition_range: int
    repetition_decay: int
    presence_penalty: float
    frequency_penalty: float
    dry_multiplier: float
    dry_base: float
    dry_allowed_length: int
    dry_range: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    typical: float
    mirostat_tau: float
    mirostat_eta: float
    xtc_probability: float
    xtc_threshold: float


class Draw(NamedTuple):
    """Asks for the token after `position`. A sequence's draws are consecutive."""

    row: int  # of the logits
    slot: int
    position: int
    mask: Mask | None = None
    surprise_limit: float = 0.0  # Mirostat's. Only a sequence's first is read, and the others follow from it


class Sample(NamedTuple):
    token: int  # -1 if the logits are not numbers
    surprise: float = 0.0  # in bits, under Mirostat
    logprob: float = 0.0  # these two if the settings ask for them
    alternatives: Sequence[tuple[int, float]] = ()


class DeviceSampler(Protocol):
    """Writes each token into the token table, so that the next step can start before the host has seen it."""

    def configure(self, slot: int, settings: DeviceSampling) -> None:
        """For the launches that follow."""

    def launch(
        self, logits: Tensor, draws: Sequence[Draw], positions: Tensor | None = None
    ) -> Callable[[], list[Sample]]:
        """At most SLOTS draws from float32 logits, which are left as they were. The result waits for their samples.

        Logits narrower than the vocabulary are those of its first tokens. Even if they are not numbers, the table
        gets a real token. Where only the device knows the `positions`, it has one for each row, in place of the draws'.
        """


# Given the token table, the bytes that each token of the vocabulary spells, and the tokens that end a reply.
NewSampler = Callable[[Tensor, Sequence[bytes], Container[int]], DeviceSampler]
