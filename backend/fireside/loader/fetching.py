"""Finds a model's weights, and downloads them first if need be. No torch here."""

from collections.abc import Collection
from pathlib import Path

from fireside.checkpoints.files import choose_drafters, choose_projectors, is_snapshot
from fireside.checkpoints.hub_id import parse_hub_id
from fireside.checkpoints.source import NotDownloadedError, find_weights
from fireside.model.families import all_families, check_gguf_architecture, read_config
from fireside.model.vision.finding import PROJECTORS
from fireside.progress import OnProgress, ignore_progress


def fetch_weights(model: str, on_progress: OnProgress = ignore_progress) -> Path:
    """As `find_weights`. A model of a family that cannot run is refused before its weights are downloaded."""
    try:
        weights = find_weights(model)
    except NotDownloadedError as missing:
        from fireside.checkpoints.hub_client import download  # slow to import, and most starts do not need it

        weights = download(
            missing.hub_id, on_progress, read_config, check_gguf_architecture, gguf_companions=companions
        )
    if any(map(is_snapshot, weights.parents)) and (hub_id := parse_hub_id(model)):
        from fireside.checkpoints.hub import pin  # slow to import

        pin(hub_id, weights)
    return weights


def companions(names: Collection[str], model: str, architecture: str) -> list[str]:
    """Among a repository's files, the projector and the multi-token prediction layers that a GGUF model can use."""
    has_mtp = any(family.has_mtp and family.gguf_architecture == architecture for family in all_families())
    projectors = choose_projectors(names, model) if architecture in PROJECTORS else []
    return projectors[:1] + (choose_drafters(names, model)[:1] if has_mtp else [])
