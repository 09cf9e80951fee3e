"""Who may speak next. Where that leaves more than one, the model chooses."""

import random
import re
from collections.abc import Sequence
from itertools import takewhile

from fireside.chat.generation.context import Round
from fireside.chat.prompt.builder import Turn
from fireside.chat.roleplay.cast import CastCharacter, LoadedScene, Speaker
from fireside.chat.store.words import whole_word

MAX_ROUND_TURNS = 4  # in which the model chooses; a small one seldom hands the turn back


def candidates(scene: LoadedScene, chat: Sequence[Turn], round: Round) -> list[Speaker]:
    """None if the round is over. A player among them, if chosen, gets the turn back."""
    order, unmuted = scene.settings.order, scene.unmuted
    longest = {"model": min(len(unmuted), MAX_ROUND_TURNS), "manual": 1}.get(order, len(unmuted))
    if not unmuted or round.taken >= (round.turns or longest):
        return []
    may_end = round.turns is None and round.taken > 0
    since_player = list(takewhile(lambda turn: turn.message.role == "assistant", reversed(chat)))
    last = _character_of(scene, since_player[0]) if since_player else None
    if order == "fixed":
        later = [char for char in scene.cast[scene.cast.index(last) + 1 :] if not char.muted] if last else unmuted
        return [*(later or ([] if may_end else unmuted))[:1]]
    if order == "mention":
        for turn, answered in _asking(chat, since_player, may_end):
            spoken = [_character_of(scene, each) for each in answered]
            for char in mentioned(scene.cast, turn.message.content):
                if not char.muted and char not in spoken:
                    return [char]
        if may_end:
            return []
    others = [char for char in unmuted if char != last] or unmuted
    seed = f"{scene.settings.began} {chat[-1].depth - (round.taken if may_end else 0) if chat else 0}"  # of the round
    heard = [_character_of(scene, turn) for turn in since_player[: round.taken]]
    if may_end and (eager := [char for char in others if char not in heard and _willingness(char, seed) > 1]):
        return [*eager]
    asking = (turn.message.content for turn, _ in _asking(chat, since_player, False))
    addressed = [char for text in asking for char in mentioned(scene.cast, text)]
    willing = [char for char in others if char in addressed or _willingness(char, seed) > 0]
    if may_end:
        return [*willing, *scene.players.values()]
    return [*(willing or [char for char in unmuted if _willingness(char, seed) > 0] or others)]


def mentioned(cast: Sequence[CastCharacter], text: str) -> list[CastCharacter]:
    """In the order of the text, by a whole name or by a word of it that is nobody else's."""
    words = [(word, char) for char in cast for word in set(char.name.casefold().split()) if len(word) > 2]
    names = {word: char for word, char in words if word != "the" and sum(word == other for other, _ in words) == 1}
    names |= {char.name.casefold(): char for char in reversed(cast)}
    pattern = "|".join(map(whole_word, sorted(names, key=len, reverse=True)))
    found = [names[name] for name in re.findall(pattern, text.casefold())]
    return [char for index, char in enumerate(found) if char not in found[:index]]


def _willingness(char: CastCharacter, seed: str) -> float:
    """Up to 0 it sits the round out unless it is addressed, and above 1 the round does not end until it has spoken.

    At the usual talkativeness of one half neither happens, so the model alone decides.
    """
    return 2 * char.card.talkativeness - random.Random(f"{seed} {char.id}").random()


def _asking(chat: Sequence[Turn], since_player: list[Turn], may_end: bool) -> list[tuple[Turn, list[Turn]]]:
    """The messages whose mentions count, each with the turns that have answered it: the player's, then the latest."""
    players = [(chat[-len(since_player) - 1], since_player)] if len(chat) > len(since_player) else []
    return players + ([(since_player[0], since_player[:1])] if since_player and not may_end else [])


def _character_of(scene: LoadedScene, turn: Turn) -> CastCharacter | None:
    by_name = next((char for char in scene.cast if char.name == turn.message.name), None)
    return next((char for char in scene.cast if char.id == turn.speaker), by_name)
