"""Opens an engine in this process, or several on a cluster. Each is slow to import, and needs nothing of the other."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from fireside.errors import OptionError
from fireside.options import ModelOptions
from fireside.progress import OnProgress
from fireside.text.chat_format import parse_format_name

if TYPE_CHECKING:
    from fireside.engine.engine import Engine
    from fireside.worker.cluster.cluster import Cluster

AnyEngine: TypeAlias = "Engine | Cluster"

# Ray reads these as it is imported. With them, a process that only joins a cluster contacts nothing else.
RAY_SETTINGS = {
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call after leaving would start a cluster here
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: take localhost as it is, and seek no route outside
    "RAY_USAGE_STATS_ENABLED": "0",
}


def check_options(options: ModelOptions) -> None:
    """Refuses a slip before a long load."""
    parse_format_name(options.prompt_format)
    if options.ray and not find_spec("ray"):
        raise OptionError("--ray needs Ray. Install it with: pip install ray")
    if options.replicas > 1 and not options.ray:
        raise OptionError("Replicas run on a Ray cluster. Name one with --ray, or leave out --replicas.")


def open_engine(
    model: str,
    options: ModelOptions,
    on_progress: OnProgress,
    cache_folder: Path | None = None,
    on_change: Callable[[], None] = lambda: None,
) -> AnyEngine:
    """`on_change` is told of a new status that no command has caused, as when a replica dies."""
    check_options(options)
    if options.ray:
        for name, value in RAY_SETTINGS.items():
            os.environ.setdefault(name, value)
        from fireside.worker.cluster.cluster import Cluster

        return Cluster(model, options, on_progress, cache_folder, on_change)
    from fireside.engine.engine import Engine

    return Engine(model, options, on_progress, cache_folder)
