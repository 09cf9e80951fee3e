"""How much host memory and disk go to cached pages, when the options do not say."""

from contextlib import suppress
from pathlib import Path
from shutil import disk_usage

from fireside.engine.kv_cache.tiers import Budgets
from fireside.host_memory import free_host_bytes
from fireside.options import ModelOptions
from fireside.placement.devices import GB
from fireside.placement.plan import Plan

HOST_BYTES = {"cuda": 8 * GB, "cpu": GB}
DISK_BYTES = 20 * GB


def choose_budgets(plan: Plan, options: ModelOptions, folder: Path | None) -> Budgets:
    host_bytes = min(HOST_BYTES[plan.slowest_device], free_host_bytes() // 4)
    if options.host_cache_gb is not None:
        host_bytes = int(options.host_cache_gb * GB)
    if folder is None:
        return Budgets(host_bytes)
    disk_bytes = _default_disk_bytes(folder) if options.disk_cache_gb is None else int(options.disk_cache_gb * GB)
    return Budgets(host_bytes, disk_bytes, folder)


def _default_disk_bytes(folder: Path) -> int:
    """Never so much that pages could crowd out the conversations themselves."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    held = 0
    for page in folder.glob("*.page"):
        with suppress(FileNotFoundError):  # engines share the folder, and another has just deleted it
            held += page.stat().st_size
    return min(DISK_BYTES, (disk_usage(existing).free + held) // 4)
