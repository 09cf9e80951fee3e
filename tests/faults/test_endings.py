"""The server is ended at any moment, in the middle of everything."""

import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil

from tests.faults.household import Household, assert_sound, until_it_goes
from tests.faults.kills import Kills
from tests.faults.stored import column
from tests.support.server import Server, has_exited, wait_for


def test_sigkill_loses_nothing_that_was_acknowledged(tmp_path, chance):
    """Once in each kind of work."""
    with ExitStack() as stack:
        kills = Kills(stack, tmp_path, chance)
        for one_round in kills.rounds:
            one_round()
        kills.assert_quiet()


def test_sigterm_saves_and_exits_even_if_the_engine_hangs(tmp_path, tiny):
    with Server(tmp_path / "data", tiny, "--threads", "1") as server, ThreadPoolExecutor(3) as pool:
        household = Household(server, random.Random(0))
        people = household.editing(), household.talking(), household.importing()
        edit, talk, bring_in = map(next, people)
        working = pool.submit(until_it_goes, edit, repeats=True), pool.submit(until_it_goes, talk)
        being_written = "SELECT 1 FROM messages WHERE status = 'writing' AND length(content) > 100"
        wait_for(lambda: column(server.data_folder / "fireside.db", being_written))
        server.engine().suspend()
        children = psutil.Process(server.process.pid).children(recursive=True)
        importing = pool.submit(until_it_goes, bring_in)
        assert server.stop(signal.SIGTERM) == 0
        wait_for(lambda: all(map(has_exited, children)))
        for each in (*working, importing):
            each.result()
        assert_sound(server.data_folder, tmp_path / "copy")
        assert not column(tmp_path / "copy" / "fireside.db", being_written)
        server.start(wait=False)
        household.check()
        assert not [step for each in people for step in each]
        assert "Traceback" not in server.output()
