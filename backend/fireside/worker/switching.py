"""Which models make room for another, and when. It is given the times and sizes, and starts nothing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

# A model that has fallen quiet lingers for as long as it took to load, which is what a wrong guess would cost.
# One that stays busy gives way after this many times that, so at most a fifth of the time goes on loading.
TURN_LINGERS = 4
PERSON_LINGER_SECONDS = 15.0  # at least, before an API call takes a model away from a person


class Asker(IntEnum):
    """In the order in which their models are loaded."""

    OWNER = 0  # who has chosen the current model
    PERSON = 1
    API = 2
    BACKGROUND = 3  # uses a model that is there, and neither loads one nor holds up a switch


class Need(NamedTuple):
    devices: tuple[str, ...]  # that may share it
    bytes: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Resident:
    """A loaded model."""

    footprint: Mapping[str, int]  # bytes on each device
    loaded_at: float
    load_seconds: float
    used_at: Mapping[Asker, float]  # when each kind's last reply ended; infinity while one runs
    is_replaced: bool = False  # it goes whether or not there is room


class Switch(NamedTuple):
    leaving: list[Resident]
    at: float  # from then they start no more replies, and each is unloaded when its last has ended


def plan_switch(
    asker: Asker, since: float, need: Need, residents: Sequence[Resident], free: Mapping[str, int], most_models: int
) -> Switch:
    """For a model that has been wanted `since` then. If it cannot fit even alone, all go and the loader decides."""

    def has_room(leaving: Sequence[Resident]) -> bool:
        freed = sum(resident.footprint.get(device, 0) for resident in leaving for device in need.devices)
        room = freed + sum(free.get(device, 0) for device in need.devices)
        return room >= need.bytes and len(residents) - len(leaving) < most_models

    def worth(resident: Resident) -> tuple[bool, float, float]:
        last_use = max(resident.used_at.values(), default=resident.loaded_at)
        return last_use == math.inf, _gives_way_at(resident, asker, since), last_use

    leaving = list(residents)
    for resident in sorted(residents, key=worth, reverse=True):
        others = [each for each in leaving if each is not resident]
        if not resident.is_replaced and has_room(others):
            leaving = others
    return Switch(leaving, max((_gives_way_at(each, asker, since) for each in leaving), default=-math.inf))


def _gives_way_at(resident: Resident, asker: Asker, since: float) -> float:
    """Use by those who come later in the order than the asker does not hold it back."""
    lingers = {user: resident.load_seconds for user in resident.used_at if user <= asker}
    if asker is Asker.API and Asker.PERSON in lingers:
        lingers[Asker.PERSON] = max(resident.load_seconds, PERSON_LINGER_SECONDS)
    turn_began = max(since, resident.loaded_at)
    ends = (
        min(resident.used_at[user] + linger, turn_began + TURN_LINGERS * linger) for user, linger in lingers.items()
    )
    return max(ends, default=-math.inf)
