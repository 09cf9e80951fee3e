"""What speculation costs, as fractions of a step with one row. They follow from the bytes that are read.

They are not measured as the engine runs, because a GPU would then round a seeded reply differently each time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fireside.kernels.interface import Packed
from fireside.model.cache_spec import RecurrentSpec
from fireside.model.config import Layer
from fireside.model.decoder import Decoder

ROW_COST = {"cuda": 0.03, "cpu": 0.15}
STALL_COST = {"cuda": 0.12, "cpu": 0.0}  # a GPU cannot run ahead of a step with draft tokens
STALL_GROWTH = 0.08  # with each further reply, as the host's work does
MTP_OVERHEAD = 0.02  # of a draft token, beyond reading weights
OTHER_EXPERTS = 0.8  # the share of a row's experts that the rows before it have not read
HOST_SLOWNESS = 10  # of a CPU's reading beside a GPU's


@dataclass(frozen=True)
class Costs:
    row: float
    stall: float
    mtp_token: list[float]  # with each of its heads

    @classmethod
    def of(cls, decoder: Decoder, device_kind: str) -> "Costs":
        config, mtp = decoder.config, decoder.mtp
        step, experts = float(decoder.head.nbytes), 0.0
        for layer, loaded in zip(config.layers, decoder.layers, strict=True):
            dense, chosen = _bytes_read(layer, loaded.packed)
            slowness = HOST_SLOWNESS if loaded.kernels.device.type != decoder.kernels.device.type else 1
            if loaded.offloading and config.experts:
                chosen *= 1 + (HOST_SLOWNESS - 1) * (1 - loaded.offloading.hot_experts / config.experts)
            elif loaded.offloading:
                slowness = HOST_SLOWNESS
            step, experts = step + (dense + chosen) * slowness, experts + chosen * slowness
        state = sum(4 * spec.floats for spec in config.cache_specs if isinstance(spec, RecurrentSpec))
        mtp_token = []
        if mtp:
            outer, *packed = mtp.packed
            own = sum(sum(_bytes_read(*pair)) for pair in zip(mtp.config.layers, packed, strict=True))
            own += sum(matrix.nbytes for name in outer.keys() - {"head"} for matrix in outer[name])
            mtp_token = [(own + head.nbytes) / step + MTP_OVERHEAD for head in mtp.heads]
        return cls(ROW_COST[device_kind] + (OTHER_EXPERTS * experts + state) / step, STALL_COST[device_kind], mtp_token)


def _bytes_read(layer: Layer, packed: Mapping[str, Sequence[Packed]]) -> tuple[float, float]:
    """By one row: outside the experts, and in them."""
    chosen = next((buffer.width for buffer in layer.buffers() if buffer.name == "expert_ids"), 0)
    counts = {linear.name: linear.experts for linear in layer.linears()}
    sizes = [(sum(matrix.nbytes for matrix in packed.get(name, ())), experts) for name, experts in counts.items()]
    dense = sum(size for size, experts in sizes if not experts)
    return dense, sum(size * chosen / experts for size, experts in sizes if experts)
