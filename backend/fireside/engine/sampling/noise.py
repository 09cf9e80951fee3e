"""Random numbers that are a pure function of the seed, the position and the token.

A draw is the argmax of the scores plus Gumbel noise. So a reply does not depend on what shares its batch, on whether
the host or the device sampled it, or on speculation.
"""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ids = NDArray[np.intp]
Words = TypeVar("Words", int, NDArray[np.integer])

REACH = 20.0  # tokens this far below the best score can never be drawn: the noise spans less
_WORD = 2**32 - 1


def coin(seed: int, position: int) -> float:
    """A number between 0 and 1, drawn as the noise of a token that no vocabulary has."""
    return float(_uniform(seed, position, np.array([2**31]))[0])


def gumbel_noise(seed: int, position: int, tokens: Ids) -> Floats:
    return -np.log(-np.log(_uniform(seed, position, tokens)))


def _uniform(seed: int, position: int, tokens: Ids) -> Floats:
    stream = _mix((_mix(seed) + position) & _WORD)
    bits = _mix(_mix(tokens.astype(np.uint32)) ^ stream) >> 9
    return (bits.astype(np.float32) + 0.5) * 2.0**-23


def _mix(x: Words) -> Words:
    """A 32-bit hash with the constants of MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B & _WORD
    x = (x ^ (x >> 13)) * 0xC2B2AE35 & _WORD
    return x ^ (x >> 16)
