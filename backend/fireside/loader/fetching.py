"""Finds a model's weights, and downloads them first if need be. No torch here."""

from pathlib import Path

from fireside.checkpoints.source import NotDownloadedError, find_weights
from fireside.model.families import check_gguf_architecture, read_config
from fireside.model.vision.finding import PROJECTORS
from fireside.progress import OnProgress, ignore_progress


def fetch_weights(model: str, on_progress: OnProgress = ignore_progress) -> Path:
    """As `find_weights`. A model of a family that cannot run is refused before its weights are downloaded."""
    try:
        return find_weights(model)
    except NotDownloadedError as missing:
        from fireside.checkpoints.hub_client import download  # slow to import, and most starts do not need it

        return download(missing.hub_id, on_progress, read_config, check_gguf_architecture, PROJECTORS)
