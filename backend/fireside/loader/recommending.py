"""The models of recommended.toml that suit this computer. No torch and no network here."""

from collections.abc import Mapping
from importlib.resources import files
from typing import get_args

import msgspec

from fireside.checkpoints.hub import find_cached
from fireside.checkpoints.hub_id import parse_hub_id
from fireside.loader.estimating import device_memories
from fireside.loader.hub_info import Place, Recommendation, Use
from fireside.options import ModelOptions
from fireside.placement.devices import GB
from fireside.placement.estimate import DeviceMemory
from fireside.placement.speed import Rates, tokens_per_second

READING_SPEED = 6  # tokens a second; a slower model is recommended only after those that keep up with a reader
_SHOWN = 3
_BESIDE_WEIGHTS = 1.5 * GB  # an allowance for the KV cache, scratch and a projector, since no header is read


class Candidate(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    model: str
    name: str
    gb: float
    uses: list[Use]
    memory_gb: float | None = None
    active: float = 1


def read_candidates() -> list[Candidate]:
    content = files("fireside.loader").joinpath("recommended.toml").read_bytes()
    return msgspec.toml.decode(content, type=dict[str, list[Candidate]])["models"]


def recommend(options: ModelOptions, free_bytes: Mapping[str, int], rates: Rates) -> dict[Use, list[Recommendation]]:
    """For each use, the best few that fit, each in its best quantisation."""
    devices = device_memories(options, free_bytes)
    fitting = [(each, found) for each in read_candidates() if (found := _fit(each, devices, rates))]
    fitting.sort(key=lambda pair: _drawbacks(*pair))

    def best(use: Use) -> list[Recommendation]:
        by_name: dict[str, Recommendation] = {}
        for found in (found for each, found in fitting if use in each.uses):
            by_name.setdefault(found.name, found)
        return list(by_name.values())[:_SHOWN]

    return {use: best(use) for use in get_args(Use)}


def _drawbacks(candidate: Candidate, found: Recommendation) -> tuple[float, bool]:
    """Being slower than a reader, and then being a dense model that spills from the GPU."""
    speed = min(found.tokens_per_second or READING_SPEED, READING_SPEED)
    return -speed, found.place == "split" and candidate.active == 1


def _fit(candidate: Candidate, devices: list[DeviceMemory], rates: Rates) -> Recommendation | None:
    weights = (candidate.memory_gb or candidate.gb) * GB
    needs, room = weights + _BESIDE_WEIGHTS, sum(each.usable_bytes for each in devices)
    on_gpus = sum(each.usable_bytes for each in devices if each.kind != "cpu")
    place: Place = "gpu" if needs <= on_gpus else "split" if on_gpus >= 2 * _BESIDE_WEIGHTS else "cpu"
    if needs > room:
        return None
    # Of a split one, all is taken to be read by the CPU, which errs on the slow side.
    speed = tokens_per_second({devices[0].device if place == "gpu" else "cpu": weights * candidate.active}, rates)
    downloaded = bool((hub_id := parse_hub_id(candidate.model)) and find_cached(hub_id))
    return Recommendation(candidate.model, candidate.name, round(candidate.gb * GB), place, speed, downloaded)
