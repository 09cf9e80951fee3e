import os

import psutil
import pytest

from tests.support.client import ENDLESS, Chat, Tab
from tests.support.hub import Hub
from tests.support.server import Server, wait_for
from tests.support.tiny import write_tiny_model


def model_of(server):
    return server.api.get("/status")["model"]


def load(server, model, **fields):
    assert server.api.put("/model", {"model": str(model), **fields})["model"]["state"] == "loading"
    return wait_for(lambda: (status := model_of(server))["state"] != "loading" and status)


def children_of(server):
    return [child.pid for child in psutil.Process(server.process.pid).children()]


def test_resizing_switching_falling_back_unloading_and_remembering(tmp_path, tiny):
    other = write_tiny_model(tmp_path / "models" / "other", seed=1)
    with Server(tmp_path, tiny, "--prefill-chunk", "64") as server:
        chat, engine = Chat(server, sampling=ENDLESS), children_of(server)
        with Tab(server, chat) as tab:
            id = chat.send("Go on")
            wait_for(lambda: tab.text(id))
            assert load(server, tiny, options={"context": 128})["info"]["context"] == 128
            assert children_of(server) == engine
            resized = tab.text(id)
            wait_for(lambda: len(tab.text(id)) > len(resized) + 500)

            server.api.put("/model", {"model": str(other)})
            wait_for(lambda: model_of(server)["presence"] == "waiting")
            waiting = tab.text(id)
            wait_for(lambda: len(tab.text(id)) > len(waiting) + 100)
            chat.stop()
            assert tab.ended(id)["status"] == "stopped"
        assert wait_for(lambda: (status := model_of(server))["state"] == "ready" and status)["info"]["name"] == "other"
        assert len(children_of(server)) == 1
        chat.configure(sampling={"max_tokens": 3})

        server.api.put("/model", {"model": str(tmp_path / "absent")})
        assert chat.ask("Meanwhile")["model"] == "other"
        assert "There is no folder or file" in model_of(server)["error"]
        assert server.api.call("PUT", "/model", {"model": "x", "options": {"contxt": 1}}).status_code == 400

        assert server.api.delete("/model")["model"]["state"] == "none"
        wait_for(lambda: not children_of(server))
        assert server.health() == 503
        assert server.api.call("POST", f"{chat.path}/replies", {"id": "r"}).status_code == 409
        listed = {each["name"]: each for each in server.api.get("/models")}
        assert (listed["other"]["source"], listed["other"]["fits"]) == ("folder", True)

        server.stop()
        (other / "config.json").unlink()
        server.model = None
        server.start(wait=False)  # the last model has gone, which the page can mend
        assert str(other) in wait_for(lambda: model_of(server)["error"])
        assert server.api.put("/model", {"model": str(tiny)})["model"]["options"] == {
            "context": 128,
            "prefill_chunk": 64,
        }


def test_flags_hold_for_the_whole_run_over_saved_options_and_are_never_saved(tmp_path, tiny):
    other = write_tiny_model(tmp_path / "other", seed=1)
    with Server(tmp_path, tiny, "--threads", "1", "--cache-bits", "8", "--rope-alpha", "2") as server:
        shown = model_of(server)["options"]
        load(server, tiny, options=shown | {"context": 128})  # as the page's dialog sends it
        assert load(server, other)["options"] == {"threads": 1, "cache_bits": 8}
        assert load(server, other, options={"cache_bits": None, "context": 64})["options"] == {
            "threads": 1,
            "context": 64,
        }

        server.arguments = "--context", "256"
        server.restart()
        assert model_of(server)["options"] == {"context": 256}
        server.stop()
        server.arguments = ()
        server.start(wait=False)
        saved = {each["model"]: each["options"] for each in server.api.get("/models")}
        assert (saved[str(tiny)], saved[str(other)]) == ({"context": 128}, {"context": 64})


def test_a_switch_that_fails_its_check_or_is_cancelled_costs_nothing(tmp_path, tiny, hub):
    lame = write_tiny_model(tmp_path / "lame", config={"num_hidden_layers": 3})
    environment = os.environ | hub.environment(tmp_path / "hub") | {"HF_HUB_OFFLINE": "0"}
    with Server(tmp_path, tiny, "--threads", "1", environment=environment) as server:
        engine, endless = children_of(server), Chat(server, sampling=ENDLESS)
        endless.send("Go on")
        for model, cause in [(tmp_path / "absent", "no folder or file"), (lame, "layers.2")]:
            status = load(server, model)
            assert (status["state"], status["name"], cause in status["error"]) == ("ready", str(tiny), True)
        assert endless.messages()[-1]["status"] == "writing"
        server.api.post(f"{endless.path}/stop")
        assert server.api.delete("/model/switch")["model"]["error"] is None

        hub.hold_at = 300_000
        server.api.put("/model", {"model": "someone/tiny"})
        wait_for(lambda: list(tmp_path.rglob("*.partial")) and model_of(server)["progress"])
        assert Chat(server, sampling={"max_tokens": 3}).ask("Meanwhile")["model"] == "tiny"
        assert server.api.delete("/model/switch")["model"]["state"] == "ready"
        wait_for(lambda: children_of(server) == engine)

        trained = model_of(server)["info"]["context"]
        assert f"made for {trained} tokens" in load(server, tiny, options={"context": 2 * trained})["info"]["notes"][-1]
        assert not any("made for" in note for note in load(server, tiny, options={"context": 64})["info"]["notes"])

        # Only loading finds out that this does not fit, and by then the old model has gone.
        status = load(server, tiny, options={"cache_tokens": 64, "context": 512})
        assert (status["state"], status["options"]["context"], bool(status["error"])) == ("ready", 64, True)


@pytest.fixture
def hub(tiny):
    with Hub({"someone/tiny": tiny}) as serving:
        yield serving


@pytest.fixture
def unloaded(tmp_path, tiny, hub):
    environment = os.environ | hub.environment(tmp_path / "hub") | {"HF_HUB_OFFLINE": "0"}
    server = Server(tmp_path, tiny, environment=environment).start(wait=False)
    server.api.delete("/model")
    yield server
    server.stop()


def test_a_download_shows_progress_and_can_be_cancelled_and_begun_again(tmp_path, hub, unloaded):
    server = unloaded
    hub.hold_at = 300_000

    def download(model):
        return next(each for each in server.api.get("/status")["downloads"] if each["model"] == model)

    for model in ("someone/tiny", "someone/absent"):
        server.api.post("/downloads", {"model": model})
    assert "Check the spelling" in wait_for(lambda: download("someone/absent")["error"])
    assert wait_for(lambda: download("someone/tiny")["progress"])["stage"] == "downloading"
    wait_for(lambda: any(path.endswith(".safetensors") for method, path, _ in hub.requests if method == "GET"))
    for model in ("someone/tiny", "someone/absent"):
        status = server.api.delete("/downloads", model=model)
    assert status["downloads"] == []
    wait_for(lambda: not children_of(server))

    hub.release()
    server.api.post("/downloads", {"model": "someone/tiny"})
    wait_for(lambda: download("someone/tiny")["state"] == "done")
    (listed,) = [each for each in server.api.get("/models") if each["source"] == "hub"]
    assert (listed["model"], listed["problem"]) == ("someone/tiny", None)
