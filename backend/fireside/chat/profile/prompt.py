"""Tells the model whom it talks to and what day it is.

A date in a prompt is that of a stored message and never the clock's, so nothing that is cached changes overnight. The
system message has the day on which the window begins, and the first message of each later day has its own.
"""

import dataclasses
import re
import time
from datetime import datetime, timedelta, timezone
from itertools import accumulate

from msgspec.structs import replace

from fireside.chat.prompt.background import today_is
from fireside.chat.prompt.builder import History, Turn
from fireside.chat.prompt.message_text import paragraphs
from fireside.chat.roleplay import clock
from fireside.chat.store import conversations, messages, people, profiles
from fireside.chat.store.database import Database
from fireside.chat.store.profiles import Profile

SHARE = 1 / 4  # of the context, at most. The oldest facts give way first
_MACRO = re.compile(r"\{\{\s*(\w+)\s*\}\}")


def with_profile(database: Database, history: History, person: str) -> History:
    """A room gets only the date, by its owner's clock. A story has a cast and a time of its own."""
    state = history.state
    if state.kind != "chat":
        return history
    with database.read() as db:
        profile, name = profiles.get(db, state.owner), people.get(db, state.owner).name
        # By the salt too: a history that was read as a room's would cache its pages for all who were in it.
        is_alone = conversations.member_ids(db, state.id) == [person] and state.cache_salt in (person, state.id)
        began = min((each.created for each in messages.first_messages(db, state.id)), default=time.time())
    zone = None if profile.utc_offset is None else timezone(timedelta(minutes=profile.utc_offset))
    start = datetime.fromtimestamp(began, zone)
    if is_alone and not state.scene:
        history, name = _with_person(history, profile), profile.name or name
    own, shared = state.settings.system_prompt, history.background.instructions
    background = history.background._replace(instructions=_expanded(shared, name, start))
    if state.scene:
        return dataclasses.replace(history, background=background)
    settings = replace(state.settings, system_prompt=_expanded(own, name, start))
    history = dataclasses.replace(history, state=replace(state, settings=settings), background=background)
    names_a_day = _expanded(own + shared, name, start) != _expanded(own + shared, name, start + timedelta(days=1))
    return _with_days(history, start) if names_a_day or (zone and profile.tells_date) else history


def _expanded(text: str, name: str, start: datetime) -> str:
    def value(macro: re.Match[str]) -> str:
        if (word := macro[1].lower()) in clock.FORMATS:
            return clock.formatted(start, clock.FORMATS[word])
        return name or "User" if word == "user" else macro[0]

    return _MACRO.sub(value, text)


def _with_person(history: History, profile: Profile) -> History:
    name, said = profile.name.strip(), profile.about.strip()
    about = f"The user's name is {name}.\n" * bool(name) + f'The user says of themselves: "{said}"' * bool(said)
    room, newest = int(history.model.info.context * SHARE), profile.facts[::-1]
    sizes = accumulate(history.model.tokenizer.count(text, room) for text in (about, *(each.text for each in newest)))
    fitting = sum(size <= room for size in sizes)
    depths = {turn.id: turn.depth for turn in history.turns if turn.id}
    facts = [(depths.get(each.message or "", -1), each.text) for each in newest[: max(fitting - 1, 0)]]
    background = history.background._replace(about=about.strip() if fitting else about[:room], facts=facts[::-1])
    if not history.state.is_supervised:
        return dataclasses.replace(history, background=background)
    # A managed account writes nothing into the system message.
    turns, start = list(history.turns), history.state.window_state.start
    for index in [index for index, turn in enumerate(turns) if turn.message.role == "user" and turn.depth >= start][:1]:
        turns[index] = _reworded(turns[index], background.for_window(start), turns[index].message.content)
    return dataclasses.replace(history, turns=turns)


def _reworded(turn: Turn, *texts: str) -> Turn:
    return turn._replace(message=replace(turn.message, content=paragraphs(*texts)))


def _with_days(history: History, start: datetime) -> History:
    days: list[tuple[int, datetime]] = []
    turns = list(history.turns)
    for index, turn in enumerate(turns):
        sent = datetime.fromtimestamp(turn.created, start.tzinfo)
        if turn.message.role == "user" and not (days and days[-1][1].date() == sent.date()):
            if days:  # at its end, since its beginning was prefilled as a draft
                turns[index] = _reworded(turn, turn.message.content, f"({today_is(sent)})")
            days.append((turn.depth, sent))
    background = history.background._replace(began=start, days=days or [(0, datetime.now(start.tzinfo))])
    return dataclasses.replace(history, turns=turns, background=background)
