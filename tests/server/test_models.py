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

            assert load(server, other)["info"]["name"] == "other"
            assert tab.ended(id)["status"] == "interrupted"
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
        assert (listed["tiny"]["options"], listed["other"]["options"]) == ({"context": 128}, {})
        assert (listed["other"]["source"], listed["other"]["fits"]) == ("folder", True)

        server.stop()
        (other / "config.json").unlink()
        server.model = None
        server.start(wait=False)  # the last model has gone, which the page can mend
        assert str(other) in wait_for(lambda: model_of(server)["error"])
        assert server.api.put("/model", {"model": str(tiny)})["model"]["options"] == {"context": 128}


def test_a_flag_overrides_a_remembered_option_even_with_the_default_and_for_one_run(tmp_path, tiny):
    remembered = {"context": 128, "cache_bits": 8, "speculate": False}
    with Server(tmp_path, tiny, "--cache-bits", "16", "--speculate") as server:
        load(server, tiny, options=remembered)
        server.restart()
        assert model_of(server)["options"] == {"context": 128}
        assert [each["options"] for each in server.api.get("/models") if each["model"] == str(tiny)] == [remembered]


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


def test_a_download_shows_progress_and_can_be_cancelled_and_resumed(tmp_path, hub, unloaded):
    server = unloaded
    hub.hold_at = 300_000

    def download(model):
        return next(each for each in server.api.get("/status")["downloads"] if each["model"] == model)

    for model in ("someone/tiny", "someone/absent"):
        server.api.post("/downloads", {"model": model})
    assert "Check the spelling" in wait_for(lambda: download("someone/absent")["error"])
    assert wait_for(lambda: download("someone/tiny")["progress"])["stage"] == "downloading"
    wait_for(lambda: any(path.stat().st_size for path in tmp_path.rglob("*.partial")))
    for model in ("someone/tiny", "someone/absent"):
        status = server.api.delete("/downloads", model=model)
    assert status["downloads"] == []
    wait_for(lambda: not children_of(server))

    hub.release()
    server.api.post("/downloads", {"model": "someone/tiny"})
    wait_for(lambda: download("someone/tiny")["state"] == "done")
    assert [span for _, _, span in hub.requests if span][-1] != "bytes=0-"
    (listed,) = [each for each in server.api.get("/models") if each["source"] == "hub"]
    assert (listed["model"], listed["problem"]) == ("someone/tiny", None)
