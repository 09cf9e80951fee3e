"""Kills the server at random moments of each kind of work. Nothing acknowledged may be lost, and nothing half made.

python -m tests.faults.kills [--kills 1000] [--seed 0]
"""

import argparse
import json
import os
import random
import shutil
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from fireside.chat.store import file, messages
from fireside.chat.store.database import Database
from tests.documents.test_embedding_model import write_encoder
from tests.faults import forking
from tests.faults.formats.make import HERE
from tests.faults.household import Household, assert_sound, until_it_goes
from tests.faults.stored import column
from tests.openai_api.models import write_tool_model
from tests.support.history import exported
from tests.support.server import Server, free_port
from tests.tools.support import http, listening

FIRST_SECONDS = 0.05
# Each kill falls within the time that its work is thought to take. That shrinks whenever the work had ended, so about
# one kill in eight comes just after it.
LONGER, SHORTER = 1.1, 0.5
ENDLESS_SECONDS = {"reply": 0.7, "summary": 0.3}  # the most for work that goes on until the kill


class Kills:
    def __init__(self, stack, scratch, chance):
        self.scratch, self.chance = scratch, chance
        self.count, self.during, self.seconds = 0, Counter(), dict.fromkeys(forking.ACTIVITIES, FIRST_SECONDS)
        self.parent = stack.enter_context(forking.Parent(scratch))
        self.pool = stack.enter_context(ThreadPoolExecutor(2))
        model = write_tool_model(scratch / "model", context=2048, layers=1, gptq_bits=8)
        encoder = write_encoder(scratch, "bert")
        stack.enter_context(listening(scratch, "weather", port := free_port()))
        arguments = "--threads", 1, "--cache-tokens", 4096, "--host-cache-gb", 0, "--disk-cache-gb", 0.005
        self.server, self.old = (
            Server(scratch / name, model, *arguments, "--embedding-model", encoder, program=self.parent.program)
            for name in ("data", "old")
        )
        stack.enter_context(self.server)
        self.server.api.post("/tool-servers", {"mcpServers": {"weather": http(port)}})
        self.server.api.post("/tool-servers/weather/connect")
        self.household = household = Household(self.server, chance)
        self.upgraded = _contents(self._format_1(scratch / "undisturbed"))
        work = {
            "reply": household.talking,
            "import": household.importing,
            "summary": household.summarising,
            "fork": household.forking,
            "indexing": household.indexing,
            "deletion": household.deleting,
            "tool call": partial(household.calling, scratch),
            "erasure": household.deleting,
        }
        self.rounds = [partial(self._during_work, *each) for each in work.items()]
        self.rounds += [partial(self._during_upgrade, each) for each in ("migration", "backup")]

    def assert_quiet(self):
        assert "Traceback" not in self.server.output(), self.server.output()

    def _during_work(self, activity, work):
        people = self.household.editing(), work()
        edit, job = map(next, people)
        self._forget_events()
        working = self.pool.submit(until_it_goes, edit, repeats=True), self.pool.submit(until_it_goes, job)
        self._kill(self.server, activity, working)
        for each in working:
            each.result()
        if self.chance.random() < 0.1:  # and once more, while it recovers
            self._kill(self.server.launch(), "start")
        assert_sound(self.server.data_folder, self.scratch / "copy")
        self.server.start(wait=False)
        self.household.check()
        for each in people:
            assert not list(each)

    def _during_upgrade(self, activity):
        """The other server is idle meanwhile."""
        folder = self._format_1(self.old.data_folder)
        self._forget_events()
        running, self.parent.running = self.parent.running, Counter()
        self._kill(self.old.launch(), activity)
        self.parent.running = running
        assert _contents(folder) == self.upgraded
        backups = list(folder.glob("backups/upgrade-*.db"))
        assert {file.inspect(each, "integrity_check") for each in backups} == {1}
        said = "SELECT content FROM messages ORDER BY key"
        assert all(column(each, said) == column(folder / "fireside.db", said) for each in backups)
        assert not list(folder.glob("backups/.upgrade*"))

    def _format_1(self, folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        shutil.copy(HERE / "1.db", folder / "fireside.db")
        return folder

    def _forget_events(self):
        self.parent.listen()
        self.parent.begun.clear()

    def _kill(self, server, activity, working=()):
        deadline = time.monotonic() + 120
        while not self.parent.begun[activity]:
            self.parent.listen(1)
            assert all(each.result() is None for each in working if each.done())
            assert time.monotonic() < deadline, f"No {activity} has begun:\n{server.output()}"
        time.sleep(self.chance.uniform(0, self.seconds[activity]))
        server.stop(forking.KILL)
        self.parent.listen()
        running = set(+self.parent.running) - ({"migration"} if server is self.server else set())  # it had none to do
        seconds = self.seconds[activity] * (LONGER if activity in running else SHORTER)
        self.seconds[activity] = min(seconds, ENDLESS_SECONDS.get(activity, 2))
        self.during.update(running or ["none of these"])
        self.count += 1
        self.parent.running.clear()
        self.parent.begun.clear()


def _contents(folder):
    with closing(Database(folder)) as database:
        with database.write() as db:
            messages.interrupt_all(db)  # as the server does, if it gets so far
        return [json.loads(exported(database, person=id).data) for id in column(database.path, "SELECT id FROM people")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        kills = Kills(stack, Path(scratch), random.Random(given.seed))
        while kills.count < given.kills:
            for one_round in kills.rounds:
                one_round()
            kills.assert_quiet()
            seconds = kills.parent.cpu_seconds() + sum(os.times()[:4])
            print(f"{kills.count:,} kills have lost nothing, in {seconds:.0f} s of CPU time", flush=True)
        for activity, count in kills.during.most_common():
            print(f"{count:5} during {activity}")


if __name__ == "__main__":
    main()
