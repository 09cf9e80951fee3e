"""How much memory goes to the cache and its tiers, when the options do not say."""

from dataclasses import dataclass
from pathlib import Path
from shutil import disk_usage

from fireside.engine.tiers import Budgets
from fireside.errors import DeviceError, OptionError
from fireside.host_memory import free_host_bytes
from fireside.kernels.paging import PAGE_TOKENS, pages_for
from fireside.kernels.select import free_bytes
from fireside.model.decoder import Decoder
from fireside.model.options import ModelOptions

GB = 10**9

POOL_CONTEXTS = 16  # more would rarely be in use at once, and the lower tiers keep the rest
POOL_SHARE = {"cuda": 0.8, "cpu": 0.25}  # of free memory
CHUNK = {"cuda": 2048, "cpu": 256}
FAIR_ROWS = {"cuda": 16, "cpu": 3}  # about as many as make a step little slower than one row does
KERNEL_RESERVE = {"cuda": GB // 2, "cpu": 0}  # for staged rows, the sampler and graphs
HOST_BYTES = {"cuda": 8 * GB, "cpu": GB}
DISK_BYTES = 20 * GB
WRITE_BUFFER_PAGES = 4  # pages reach the disk through host memory, which therefore keeps room for these


@dataclass(frozen=True)
class Sizes:
    context: int
    chunk: int
    pages: int
    cache_bits: int
    fair_rows: int


def frame_bytes(decoder: Decoder, cache_bits: int) -> int:
    config = decoder.config
    return config.layers * decoder.kernels.page_bytes(config.kv_heads, config.head_size, cache_bits)


def choose_sizes(decoder: Decoder, options: ModelOptions, context: int, reclaimable_bytes: int = 0) -> Sizes:
    """`reclaimable_bytes` are in use now but will be free before the new cache is made."""
    device = decoder.kernels.device
    chunk = min(options.prefill_chunk or CHUNK[device.type], context)
    row_bytes = sum(buffer.nbytes for buffer in vars(decoder.new_scratch(1)).values())
    spare_bytes = free_bytes(device) + reclaimable_bytes - chunk * row_bytes - KERNEL_RESERVE[device.type]
    room = max(spare_bytes, 0) // frame_bytes(decoder, options.cache_bits)

    if options.cache_tokens and options.cache_tokens < context:
        raise OptionError(
            f"A cache of {options.cache_tokens:,} tokens cannot hold a context of {context:,}. "
            "Raise --cache-tokens or lower --context."
        )
    needed = pages_for(options.cache_tokens or context)
    if needed > room:
        flag = "--cache-tokens" if options.cache_tokens else "--context"
        raise DeviceError(
            f"There is memory on {device} for {room * PAGE_TOKENS:,} cached tokens, not {needed * PAGE_TOKENS:,}. "
            f"Lower {flag} or --prefill-chunk, use --cache-bits 8, or close other programs."
        )
    generous = min(int(room * POOL_SHARE[device.type]), POOL_CONTEXTS * needed)
    pages = needed if options.cache_tokens else max(needed, generous)
    return Sizes(context, chunk, pages, options.cache_bits, FAIR_ROWS[device.type])


def choose_budgets(decoder: Decoder, options: ModelOptions, folder: Path | None) -> Budgets:
    host_bytes = min(HOST_BYTES[decoder.kernels.device.type], free_host_bytes() // 4)
    if options.host_cache_gb is not None:
        host_bytes = int(options.host_cache_gb * GB)
    if folder is None:
        return Budgets(host_bytes)
    disk_bytes = _default_disk_bytes(folder) if options.disk_cache_gb is None else int(options.disk_cache_gb * GB)
    if disk_bytes:
        host_bytes = max(host_bytes, WRITE_BUFFER_PAGES * frame_bytes(decoder, options.cache_bits))
    return Budgets(host_bytes, disk_bytes, folder)


def _default_disk_bytes(folder: Path) -> int:
    """Never so much that pages could crowd out the conversations themselves."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    held = sum(path.stat().st_size for path in folder.glob("*.page"))
    return min(DISK_BYTES, (disk_usage(existing).free + held) // 4)
