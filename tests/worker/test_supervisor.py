from contextlib import closing

from fireside.options import ModelOptions
from fireside.worker.choice import Choice
from fireside.worker.supervisor import Hooks, Supervisor
from tests.support.server import wait_for


def test_a_process_that_cannot_start_is_reported_and_the_next_load_is_tried(tmp_path, monkeypatch):
    choice = Choice(str(tmp_path / "absent"), ModelOptions())
    with closing(Supervisor(tmp_path, Hooks())) as supervisor:
        monkeypatch.setattr("sys.executable", str(tmp_path / "removed-python"))
        supervisor.load(choice)
        wait_for(lambda: supervisor.state.phase == "none")
        assert "could not start" in supervisor.state.error
        monkeypatch.undo()
        supervisor.load(choice)
        wait_for(lambda: supervisor.state.phase == "none")
        assert "no folder or file" in supervisor.state.error


def test_a_path_that_is_not_text_is_reported(tmp_path):
    with closing(Supervisor(tmp_path / "caf\udce9", Hooks())) as supervisor:
        supervisor.load(Choice("model", ModelOptions()))
        wait_for(lambda: supervisor.state.phase == "none")
        assert "not valid UTF-8" in supervisor.state.error
