"""Replicas on a real Ray cluster of this machine's processes."""

import socket
import subprocess
import sys
import textwrap

import psutil
import pytest
import requests

import fireside
from tests.support.client import ENDLESS, WORDS, Chat, growing_reply
from tests.support.cluster import RayCluster
from tests.support.server import APP, Server, wait_for
from tests.support.tiny import write_tiny_model


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="module")
def cluster():
    with RayCluster() as cluster:
        yield cluster


def run(cluster, *arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=cluster.environment, capture_output=True, text=True, timeout=200, **options)


def refusal(cluster, *arguments):
    ended = run(cluster, APP, "generate", *arguments, "--prompt", "Hi", "--no-server")
    assert (ended.returncode, "Traceback" in ended.stderr) == (1, False), ended.stderr
    return ended.stderr


def replicas(server, field):
    return [replica[field] for replica in (server.api.get("/status")["engine"] or {"replicas": []})["replicas"]]


def test_two_replicas_keep_their_conversations_and_outlive_a_machine(cluster, tiny, tmp_path):
    arguments = "--ray", cluster.address, "--replicas", 2
    with Server(tmp_path, tiny, *arguments, environment=cluster.environment) as server:
        (driver,) = psutil.Process(server.process.pid).children()
        assert not any("libtorch" in part.path for part in driver.memory_maps())
        assert cluster.addresses(server.process) == {"127.0.0.1"}

        # Three conversations, so that taking turns would send each to the other replica next time.
        chats = [Chat(server, sampling=WORDS) for _ in range(3)]
        firsts = [chat.ask(chat.id * 12)["usage"] for chat in chats]
        wait_for(lambda: sorted(replicas(server, "generated_tokens")) == [8, 16])
        for chat, first in zip(chats, firsts, strict=True):
            assert chat.ask("Next")["usage"]["cached_tokens"] >= first["prompt_tokens"]
        wait_for(lambda: sorted(replicas(server, "generated_tokens")) == [16, 32])

        for chat in chats:
            server.api.delete(chat.path)
        wait_for(lambda: server.api.get("/status")["engine"]["cached_tokens"] == 0)

        actors = cluster.actors()
        server.api.put(
            "/model", {"model": str(tiny), "options": {"ray": cluster.address, "replicas": 2, "context": 400}}
        )
        wait_for(lambda: (server.api.get("/status")["model"]["info"] or {}).get("context") == 400)
        assert cluster.actors() == actors

        pair = [Chat(server, sampling=ENDLESS) for _ in range(2)]
        replies = {chat: growing_reply(chat) for chat in pair}
        cluster.end_machine(cluster.machines[-1])
        (cut,) = wait_for(lambda: [chat for chat, id in replies.items() if chat.message(id)["status"] != "writing"])
        before = cut.message(replies[cut])
        assert before["status"] == "interrupted"
        for chat in pair:
            chat.stop()
        assert sorted(chat.ended(id)["status"] for chat, id in replies.items()) == ["interrupted", "stopped"]

        wait_for(lambda: sorted(replicas(server, "state")) == ["ready", "starting"])
        assert server.health() == 200
        cut.configure(sampling={"max_tokens": 5})
        server.api.post(f"{cut.path}/messages/{before['id']}/continue")
        after = cut.ended(before["id"])
        assert after["status"] == "length"
        assert after["content"].removeprefix(before["content"]) not in ("", after["content"])

        cluster.add_machine(cpus=1)
        wait_for(lambda: replicas(server, "state") == ["ready", "ready"], seconds=120)
        assert min(replicas(server, "restarts")) == 0 < max(replicas(server, "restarts"))
        written = replicas(server, "generated_tokens")
        for _ in range(2):
            assert Chat(server, sampling=WORDS).ask("Hello")["status"] == "length"
        wait_for(lambda: all(map(int.__lt__, written, replicas(server, "generated_tokens"))))

        said = refusal(cluster, tiny, "--ray", cluster.address)
        assert "asked for 1 replica, each of 1 CPU and 0 GPUs, but other jobs leave room for 0" in said

        for actor in cluster.actors():
            actor.kill()
        wait_for(lambda: "No replica is left" in (server.api.get("/status")["model"]["error"] or ""))
        wait_for(lambda: server.health() == 200, seconds=120)
        assert cut.ask("Again")["status"] == "length"
        assert "Traceback" not in server.output()
        server.kill()
    cluster.wait_until_empty()


def test_a_tensor_parallel_replica_spans_two_machines_and_outlives_a_rank(cluster, tiny, tmp_path):
    options = "--tensor-parallel", 2, "--bits", 16
    with Server(tmp_path, tiny, "--ray", cluster.address, *options, environment=cluster.environment) as server:
        kinds = [[len(cluster.actors(each, kind)) for kind in ("Actor", "RankWorker")] for each in cluster.machines]
        assert sorted(kinds) == [[0, 0], [0, 1], [1, 0]]
        assert cluster.addresses(server.process) == {"127.0.0.1"}
        asked = {"prompt": "Once", "max_tokens": 12, "temperature": 0}
        together = requests.post(f"{server.url}/v1/completions", json=asked).json()["choices"][0]["text"]
        with fireside.load(tiny, device="cpu", bits=16, threads=1) as alone:
            assert together == alone.generate(**asked).text != ""

        chat = Chat(server, sampling=ENDLESS)
        reply = growing_reply(chat)
        cluster.actors(kind="RankWorker")[0].kill()
        assert chat.ended(reply)["status"] == "interrupted"
        wait_for(lambda: "No replica is left" in server.output())
        wait_for(lambda: server.health() == 200, seconds=120)
        assert Chat(server, sampling=WORDS).ask("Again")["status"] == "length"
    cluster.wait_until_empty()


LIBRARY = """
    import sys, fireside, ray, torch

    sampling = dict(max_tokens=6, ignore_eos=True, temperature=0)
    with fireside.load("tiny", threads=1) as alone:
        expected = [result.token_ids for result in alone.generate(["One", "Two", "Three"], **sampling)]
        logits = alone.logits([5, 6, 7])

    with fireside.load("tiny", ray=sys.argv[1], replicas=2, cache_tokens=1024) as llm:
        assert [result.token_ids for result in llm.generate(["One", "Two", "Three"], **sampling)] == expected
        assert torch.equal(llm.logits([5, 6, 7]), logits)
        sessions = [llm.session(system=letter * 100, **sampling) for letter in "abc"]
        cached = [[session.send("Hi").cached_tokens for session in sessions] for _ in range(2)]
        assert max(cached[0]) < 100 < min(cached[1]), cached
        for call, error in [
            (lambda: llm.generate([1] * 600), fireside.ContextLengthError),
            (lambda: llm.logits([1] * 600), fireside.ContextLengthError),
            (lambda: llm.resize(context=2048), fireside.FiresideError),
        ]:
            try:
                call()
                sys.exit(f"no {error}")
            except error:
                pass
        stream = llm.stream("Go", max_tokens=None, ignore_eos=True)
        next(stream)
        stream.close()
        assert (llm.info.context, len(llm.generate("More", **sampling).token_ids)) == (512, 6)
    assert not ray.is_initialized()
"""


def test_the_library_gives_what_it_gives_alone(cluster, tiny):
    ended = run(cluster, "-c", textwrap.dedent(LIBRARY), cluster.address, cwd=tiny.parent)
    assert ended.returncode == 0, ended.stderr
    cluster.wait_until_empty()


def test_what_the_cluster_lacks_is_named(cluster, tiny):
    said = refusal(cluster, tiny, "--ray", cluster.address, "--device", "cuda")
    assert "1 replica, each of 1 CPU and 1 GPU, but the Ray cluster has only 3 machines" in said
    assert "On 127.0.0.1: There is no folder or file" in refusal(cluster, tiny / "gone", "--ray", cluster.address)


def test_an_address_where_no_cluster_is(cluster, tiny, monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        monkeypatch.setitem(cluster.environment, "RAY_ADDRESS", address)
        assert f"No Ray cluster answers at {address} (Connection refused)" in refusal(cluster, tiny, "--ray", "auto")
        reserved.listen()  # and says nothing
        assert f"Ray at {address} did not let this machine in" in refusal(cluster, tiny, "--ray", address)
    assert "Give the head's HOST:PORT" in refusal(cluster, tiny, "--ray", "ray://127.0.0.1")
    assert "without --ray" in refusal(cluster, tiny, "--ray", cluster.address, "--dry-run")
    assert "Name one with --ray" in refusal(cluster, tiny, "--replicas", "2")
