"""How readily each character of a group speaks unasked. At the usual one half, the model alone decides."""

import random
from collections.abc import Collection, Sequence

from fireside.chat.roleplay.cast import CastCharacter


def willing(
    characters: Sequence[CastCharacter], addressed: Collection[CastCharacter], seed: str
) -> list[CastCharacter]:
    """A shy one sits some rounds out, and at 0 all of them, unless it is addressed."""
    return [char for char in characters if char in addressed or _draw(char, seed) < 2 * char.card.talkativeness]


def eager(characters: Sequence[CastCharacter], seed: str) -> list[CastCharacter]:
    """Those who will not let this round end without a word. At 1 that is every round."""
    return [char for char in characters if _draw(char, seed) < 2 * char.card.talkativeness - 1]


def _draw(char: CastCharacter, seed: str) -> float:
    return random.Random(f"{seed} {char.id}").random()
