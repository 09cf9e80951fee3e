"""A rank that fails gives an error in words and never a hang, and none outlives its driver."""

import json
import subprocess
import sys
import time

import psutil
import pytest
import torch

import fireside
from fireside.distributed import driver as driver
from fireside.distributed import group
from fireside.distributed.launching import Subprocesses
from fireside.engine_api.messages import Failed, TokenDelta
from fireside.errors import DeviceError, OptionError
from fireside.loader.loading import load_model
from fireside.options import ModelOptions
from tests.engine.harness import ask, random_prompt, send
from tests.model.checkpoint_files import edit_tensors
from tests.scaling.conftest import workers
from tests.support.tiny import write_tiny_model

PAIR = ModelOptions(device="cpu", tensor_parallel=2)
# The engine's thread ends with the error, which is how the server knows to start another.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def refusal_of(engine):
    try:
        engine.status()
    except fireside.FiresideError as error:
        return str(error)


@pytest.mark.parametrize(
    ("options", "end", "words"),
    [
        ({"tensor_parallel": 3}, psutil.Process.kill, "was killed"),
        ({"tensor_parallel": 2}, psutil.Process.suspend, "has been silent for 5 s"),
        pytest.param(
            {"tensor_parallel": 2, "device": "cuda:0,cuda:0"}, psutil.Process.kill, "was killed", marks=pytest.mark.cuda
        ),
    ],
)
def test_a_rank_that_fails_in_a_reply_ends_it_and_the_others(start, monkeypatch, options, end, words):
    monkeypatch.setattr(driver, "SILENCE_SECONDS", 5)
    engine = start(context=8192, **options)
    answer = send(engine, random_prompt(5), max_tokens=None).wait(TokenDelta)
    end(workers()[-1])
    failure = answer.wait().events[-1]
    assert isinstance(failure, Failed)
    assert failure.message.startswith("Rank ")
    assert words in failure.message
    assert failure.fault == "lost"
    wait_until(lambda: refusal_of(engine) == failure.message)
    engine.close()


def test_a_rank_that_dies_while_idle_closes_the_engine(start, tmp_path):
    engine = start(tensor_parallel=2, cache_folder=tmp_path)
    ask(engine, random_prompt(20))  # leaves a page to be written on closing
    workers()[0].terminate()
    wait_until(lambda: refusal_of(engine))
    assert refusal_of(engine) == "Rank 1 ended on a signal (Terminated). Load the model again."


def test_a_failure_of_the_driver_in_a_step_ends_the_workers(start, monkeypatch):
    engine = start(tensor_parallel=2)
    monkeypatch.setattr("fireside.model.decoder.Decoder.forward", lambda *_: (_ for _ in ()).throw(MemoryError()))
    assert ask(engine, random_prompt(20)).events[-1].message.startswith("Rank 0 failed. The device ran out of memory")
    engine.close()


class Misdirected(Subprocesses):
    def __init__(self, change):
        self._change = change

    def start(self, rank, invitation):
        return super().start(rank, json.dumps(json.loads(invitation) | self._change))


def test_a_rank_that_dies_before_joining(tiny):
    with pytest.raises(DeviceError, match="Rank 1 exited with status 1 before it joined"):
        load_model(str(tiny), PAIR, launcher=Misdirected({"port": "none"}))


def test_a_rank_without_the_secret_never_joins(tiny, monkeypatch):
    monkeypatch.setattr(driver, "JOIN_SECONDS", 5)
    with pytest.raises(DeviceError, match=r"Rank 1 did not join within 5 s. Check that it can reach 127.0.0.1"):
        load_model(str(tiny), PAIR, launcher=Misdirected({"secret": "0" * 32}))


def test_what_a_worker_cannot_load_is_told_in_its_words(tmp_path):
    class Hiding(Subprocesses):
        def start(self, rank, invitation):
            (tmp_path / "config.json").unlink()
            return super().start(rank, invitation)

    with pytest.raises(DeviceError, match=r"Rank 1 failed\. .* has no config\.json"):
        load_model(str(write_tiny_model(tmp_path)), PAIR, launcher=Hiding())


def test_what_the_driver_cannot_load_ends_the_workers(tmp_path):
    edit_tensors(write_tiny_model(tmp_path), {"model.norm.weight": None})
    with pytest.raises(fireside.FiresideError, match=r"no tensor model\.norm"):
        fireside.load(tmp_path, device="cpu", tensor_parallel=2)


def test_more_ranks_than_heads_are_refused_before_any_starts(tiny):
    with pytest.raises(OptionError, match="4 heads cannot be shared among 5 ranks"):
        load_model(str(tiny), ModelOptions(device="cpu", tensor_parallel=5), launcher=Misdirected(None))


def test_ranks_listen_only_on_loopback_and_end_with_a_killed_driver(tiny):
    script = "import sys, fireside; llm = fireside.load(sys.argv[1], device='cpu', tensor_parallel=2); print(); input()"
    with subprocess.Popen([sys.executable, "-u", "-c", script, tiny], stdin=-1, stdout=-1) as driver:
        assert driver.stdout.readline()
        ranks = [psutil.Process(driver.pid), *workers(psutil.Process(driver.pid))]
        addresses = {link.laddr.ip.removeprefix("::ffff:") for rank in ranks for link in rank.net_connections()}
        driver.kill()
    assert (len(ranks), addresses) == (2, {"127.0.0.1"})
    wait_until(lambda: not ranks[1].is_running() or ranks[1].status() == psutil.STATUS_ZOMBIE)


@pytest.mark.cuda
def test_nccl_runs_every_operation_in_a_group_of_one():
    """That is as far as one GPU can take it."""
    device = torch.device("cuda:0")
    alone = group.TensorParallelGroup(torch.distributed.HashStore(), 0, 1, "127.0.0.1", device, nccl=True)
    part, whole = torch.rand(3, 8, device=device), torch.zeros(3, 7, device=device)
    expected = part[:, :7].clone()
    alone.broadcast(part)
    alone.sum(part)
    alone.gather(part, whole)
    assert alone.uses_nccl
    assert whole.equal(expected)
    alone.abort()
