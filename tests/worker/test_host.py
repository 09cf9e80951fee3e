"""When the engine's process passes a reply on."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from fireside.engine_api.messages import Failed, GenerationRequest, TokenDelta
from fireside.engine_api.settings import Sampling
from fireside.worker.host import Host


@pytest.fixture
def begin(monkeypatch):
    """Starts a request on an engine with those devices, and returns its host and its `emit`. A batch takes an hour."""
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)
    monkeypatch.setattr("fireside.worker.host.CPU_BATCH_SECONDS", 3600)

    def begin(devices, from_api=False):
        host, emits = Host(None), []
        host.engine = SimpleNamespace(info=SimpleNamespace(devices=devices), submit=lambda _, emit: emits.append(emit))
        host.handle(GenerationRequest(id=7, prompt=[1], sampling=Sampling(), from_api=from_api))
        return host, emits[0]

    return begin


def test_a_reply_on_the_cpu_goes_in_batches_but_its_start_and_its_end_never_wait(begin):
    host, emit = begin(("cuda:0", "cpu"))
    emit(first := TokenDelta(7, "a", [1]))
    assert host.next_reports() == [first]
    emit(TokenDelta(7, "b", [2]))
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(host.next_reports)
        with pytest.raises(TimeoutError):
            batch.result(timeout=0.1)
        emit(TokenDelta(7, "c", [3]))
        emit(end := Failed(7, "Stopped."))
        assert batch.result() == [TokenDelta(7, "bc", [2, 3]), end]


@pytest.mark.parametrize(("devices", "from_api"), [(("cuda:0",), False), (("cpu",), True)])
def test_a_gpu_and_api_calls_wait_for_no_such_batch(begin, devices, from_api):
    host, emit = begin(devices, from_api)
    for token in range(3):
        emit(delta := TokenDelta(7, "a", [token]))
        assert host.next_reports() == [delta]
