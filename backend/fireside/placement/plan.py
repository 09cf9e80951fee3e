"""Where a model's layers go and what they take there, for people and for the web process."""

import msgspec

from fireside.kernels.paging import PAGE_TOKENS


class Placement(msgspec.Struct, frozen=True, kw_only=True):
    """What one device holds. Under tensor parallelism there is one for each rank, with a part of every layer."""

    device: str
    first_layer: int
    layers: int
    weight_bytes: int
    cache_bytes: int
    scratch_bytes: int
    usable_bytes: int  # the most that it could have taken
    budget_bytes: int | None = None  # from --gpu-split

    @property
    def layer_range(self) -> range:
        return range(self.first_layer, self.first_layer + self.layers)

    @property
    def total_bytes(self) -> int:
        return self.weight_bytes + self.cache_bytes + self.scratch_bytes


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    context: int
    prefill_chunk: int
    cache_tokens: int  # in whole pages
    cache_bits: int
    placements: tuple[Placement, ...]  # the first also holds the head, and samples the tokens
    # From this layer on, a GPU's layers have their experts in RAM, or their matrices if the model has no experts.
    offloaded_from: int | None = None
    hot_experts: int = 0  # of each of those layers, which the GPU holds as well
    notes: tuple[str, ...] = ()

    @property
    def pages(self) -> int:
        return self.cache_tokens // PAGE_TOKENS

    @property
    def slowest_device(self) -> str:
        """The kind of device that sets the speed: one layer on a CPU takes longer than all the others."""
        return "cpu" if any(placement.device == "cpu" for placement in self.placements) else "cuda"

    def __str__(self) -> str:
        table = [["Device", "Layers", "Weights", "Cache", "Scratch", "Total", "Room"]]
        are_ranks = any(placement.first_layer == 0 for placement in self.placements[1:])
        for rank, placement in enumerate(self.placements):
            device = f"{placement.device}, rank {rank}" if are_ranks else placement.device
            sizes = (
                placement.weight_bytes,
                placement.cache_bytes,
                placement.scratch_bytes,
                placement.total_bytes,
                placement.usable_bytes,
            )
            layers = f"{placement.first_layer}-{placement.layer_range[-1]}" if placement.layers else "offloaded"
            table.append([device, layers, *map(spell_bytes, sizes)])
        width = max(len(row[0]) for row in table) + 1
        lines = [device.ljust(width) + "".join(f"{cell:>10}" for cell in cells) for device, *cells in table]
        return "\n".join([f"A context of {self.context:,} tokens, and a cache of {self.cache_tokens:,}:", *lines])


def spell_bytes(nbytes: int) -> str:
    return f"{nbytes / 1e9:.1f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:.0f} MB"
