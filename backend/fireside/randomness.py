"""Random numbers for requests' ids and seeds, which `random.seed` does not reach."""

import random

# Not `secrets`: its system call lets the engine's thread run, which would then start a batch that is half submitted.
random_bits = random.Random().getrandbits
