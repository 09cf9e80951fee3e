"""Listing cards, with a stand-in for the driver's answers."""

from types import SimpleNamespace

import pynvml
import pytest

from fireside.gpus import Gpu, list_gpus, visible_gpus

QUERIES = {
    "HandleByIndex": lambda index: index,
    "Name": lambda card: f"Card {card}",
    "UUID": lambda card: f"GPU-{card}",
    "MemoryInfo": lambda _: SimpleNamespace(total=8, free=6),
    "MaxClockInfo": lambda *_: 1,
    "MemoryBusWidth": lambda _: 8,
}


@pytest.mark.parametrize("refused", QUERIES)
def test_a_card_that_refuses_a_query_keeps_its_place_and_hides_no_other(monkeypatch, refused):
    def refuse_the_first(card, *more):
        if card == 0:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return QUERIES[refused](card, *more)

    for name, answer in {"Init": None, "Shutdown": None, "SystemGetDriverVersion": "550", "DeviceGetCount": 2}.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", lambda answer=answer: answer)
    for name, query in (QUERIES | {refused: refuse_the_first}).items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", query)
    first, second = list_gpus()
    assert first.free_bytes == (0 if refused in ("HandleByIndex", "MemoryInfo") else 6)
    assert second == Gpu("Card 1", "GPU-1", 8, 6, "550", 2 * 10**6)
    for visible in ("1", "GPU-1"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert visible_gpus() == [second]
