"""Who may speak next. Where that leaves more than one, the model chooses."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from fireside.chat.prompt.builder import Turn
from fireside.chat.roleplay.stage import Actor, Speaker, Stage
from fireside.chat.store.words import whole_word

LONGEST_ROUND = 4  # in which the model chooses; a small one seldom hands the turn back


class Run(NamedTuple):
    """Turns that follow one another. A round has no set number, and ends when the scene's order says so."""

    turns: int | None = 1
    taken: int = 0

    def next(self) -> "Run":
        return self._replace(taken=self.taken + 1)


def candidates(stage: Stage, said: Sequence[Turn], run: Run) -> list[Speaker]:
    """None if the run is over. A player among them, if chosen, gets the turn back."""
    order, unmuted = stage.scene.order, stage.unmuted
    longest = {"model": min(len(unmuted), LONGEST_ROUND), "manual": 1}.get(order, len(unmuted))
    if not unmuted or run.taken >= (run.turns or longest):
        return []
    may_end = run.turns is None and run.taken > 0
    since_player = list(takewhile(lambda turn: turn.message.role == "assistant", reversed(said)))
    last = _actor_of(stage, since_player[0]) if since_player else None
    if order == "fixed":
        later = [actor for actor in stage.cast[stage.cast.index(last) + 1 :] if not actor.muted] if last else unmuted
        return [*(later or ([] if may_end else unmuted))[:1]]
    if order == "mention":
        for turn, answered in _asking(said, since_player, may_end):
            spoken = [_actor_of(stage, each) for each in answered]
            for actor in mentioned(stage.cast, turn.message.content):
                if not actor.muted and actor not in spoken:
                    return [actor]
        if may_end:
            return []
    others = [actor for actor in unmuted if actor != last] or unmuted
    return [*others, *(stage.players.values() if may_end else ())]


def mentioned(cast: Sequence[Actor], text: str) -> list[Actor]:
    """In the order of the text, by a whole name or by a word of it that is nobody else's."""
    words = [(word, actor) for actor in cast for word in set(actor.name.casefold().split()) if len(word) > 2]
    names = {word: actor for word, actor in words if word != "the" and sum(word == other for other, _ in words) == 1}
    names |= {actor.name.casefold(): actor for actor in reversed(cast)}
    pattern = "|".join(map(whole_word, sorted(names, key=len, reverse=True)))
    found = [names[name] for name in re.findall(pattern, text.casefold())]
    return [actor for index, actor in enumerate(found) if actor not in found[:index]]


def _asking(said: Sequence[Turn], since_player: list[Turn], may_end: bool) -> list[tuple[Turn, list[Turn]]]:
    """The messages whose mentions count, each with the turns that have answered it: the player's, then the latest."""
    players = [(said[-len(since_player) - 1], since_player)] if len(said) > len(since_player) else []
    return players + ([(since_player[0], since_player[:1])] if since_player and not may_end else [])


def _actor_of(stage: Stage, turn: Turn) -> Actor | None:
    by_name = next((actor for actor in stage.cast if actor.name == turn.message.name), None)
    return next((actor for actor in stage.cast if actor.id == turn.speaker), by_name)
