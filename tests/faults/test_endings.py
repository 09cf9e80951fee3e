"""The server is ended at any moment, in the middle of everything."""

import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import requests

from fireside.chat.store import file
from tests.support.client import ENDLESS, WORDS, Chat, new_id
from tests.support.history import export, sentence
from tests.support.server import Server, has_exited, wait_for

KILLS = 4  # for each seed
FILE = export([100] * 30, "import-")  # more than one commit's worth


class Household:
    """People at work until the server goes, and all that it has acknowledged to them."""

    def __init__(self, server, chance):
        self.api, self.chance = server.api, chance
        self.talk, self.edited = (Chat(server, title="", sampling=WORDS) for _ in range(2))
        self.endless = Chat(server, sampling=ENDLESS)
        self.said = {self.edited.add("First"): "First"}
        self.imported, self.drafts = set(), [""]

    def work(self, pool):
        self.endless.configure(sampling=ENDLESS)
        self.cut, self.saved = self.endless.send("Go on"), ""
        jobs = self._send, self._edit, self._import, self._read
        return [pool.submit(_until_it_goes, job, random.Random(self.chance.random())) for job in jobs]

    def _send(self, chance):
        id, text, reply = new_id(), sentence(chance, 5), new_id()
        self._call("POST", f"{self.talk.path}/messages", {"id": id, "content": text, "reply": reply})
        self.said[id] = text
        while (written := self._message(self.talk, reply))["status"] == "writing":
            time.sleep(0.01)
        if written["status"] != "interrupted":
            self.said[reply] = written["content"]

    def _edit(self, chance):
        old = chance.choice(self._call("GET", f"{self.edited.path}/messages"))["id"]
        id, text = new_id(), sentence(chance, 5)
        how = chance.choice([{}, {}, {"replaces": old}, {"replaces": old, "keep_later": True}])
        self._call("POST", f"{self.edited.path}/messages", {"id": id, "content": text, **how})
        self.said[id] = text
        self.drafts.append(text)  # which may be stored, until the next is known to be
        self._call("PUT", f"{self.endless.path}/draft", {"content": text})
        self.drafts = [text]

    def _import(self, chance):
        data = FILE.replace(b"import-", b"import-%x-" % chance.getrandbits(40))
        self.imported.update(each["id"] for each in self._call("POST", "/import", data=data)["imported"])

    def _read(self, _):
        self.saved = self._message(self.endless, self.cut)["content"]
        time.sleep(0.05)

    def _message(self, chat, id):
        return self._call("GET", f"{chat.path}/messages?until={id}&limit=1")[0]

    def _call(self, *arguments, **options):
        answer = self.api.call(*arguments, **options)
        if answer.status_code in (409, 507):
            assert any(words in answer.text for words in ("Fireside is stopping", "No model is loaded"))
            raise requests.ConnectionError
        assert answer.ok, answer.text
        return answer.json()

    def check(self):
        stored = {each["id"]: each for each in self.api.get("/export")["conversations"]}
        typed = {
            each["id"]: each for chat in (self.talk, self.edited, self.endless) for each in stored[chat.id]["messages"]
        }
        assert {id: typed[id]["content"] for id in self.said} == self.said
        assert "writing" not in {each.get("status") for each in typed.values()}
        assert stored[self.endless.id]["draft"]["content"] in self.drafts
        assert self.imported <= set(stored)
        assert {len(each["messages"]) for id, each in stored.items() if id.startswith("import-")} <= {100}

        cut = typed[self.cut]
        assert (cut["status"], cut["content"][: len(self.saved)]) == ("interrupted", self.saved)
        self.endless.configure(sampling={"max_tokens": 5})
        self.api.post(f"{self.endless.path}/messages/{self.cut}/continue")  # which waits for the model
        continued = self.said[self.cut] = self.endless.ended(self.cut)["content"]
        assert continued.startswith(cut["content"])
        assert len(continued) > len(cut["content"])
        self.drafts = [""]  # the next message clears it


def _until_it_goes(job, chance):
    with suppress(requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
        while True:
            job(chance)


def assert_sound(folder, scratch):
    """On a copy, so that it is the server that recovers the real one."""
    shutil.rmtree(scratch, ignore_errors=True)
    shutil.copytree(folder, scratch, ignore=shutil.ignore_patterns("cache", "backups"))
    with closing(file.connect(scratch / "fireside.db", "mode=rw")) as db:
        assert (db.one("PRAGMA integrity_check"), db.one("PRAGMA foreign_key_check")) == ("ok", None)
        for index in ("message_words", "title_words"):
            db.execute(f"INSERT INTO {index} ({index}) VALUES ('integrity-check')")
        indexed = db.column("SELECT rowid FROM message_words ORDER BY rowid")
        assert indexed == db.column("SELECT key FROM messages WHERE status != 'writing' ORDER BY key")
        absent = "NOT EXISTS (SELECT 1 FROM messages m WHERE m.conversation = {} AND m.id = {})"
        assert not db.one(
            f"SELECT id FROM messages c WHERE parent NOTNULL AND {absent.format('c.conversation', 'c.parent')}"
        )
        assert not db.one(f"SELECT id FROM conversations c WHERE leaf NOTNULL AND {absent.format('c.id', 'c.leaf')}")


def end(server, how):
    """Returns its exit status, once no process of its own is left."""
    children = psutil.Process(server.process.pid).children(recursive=True)
    status = server.stop(how)
    wait_for(lambda: all(map(has_exited, children)))
    return status


def test_sigkill_loses_nothing_that_was_acknowledged(tmp_path, tiny, chance):
    with Server(tmp_path / "data", tiny, "--threads", "1") as server, ThreadPoolExecutor(4) as pool:
        household = Household(server, chance)
        for _ in range(KILLS):
            working = household.work(pool)
            time.sleep(chance.uniform(0, 2))
            end(server, signal.SIGKILL)
            for each in working:
                each.result()
            assert_sound(server.data_folder, tmp_path / "copy")
            if chance.random() < 0.25:  # and once more, while it recovers
                server.launch()
                time.sleep(chance.uniform(0.3, 1.5))
                end(server, signal.SIGKILL)
            server.start(wait=False)
            household.check()
        assert len(household.said) > 2 * KILLS
        assert "Traceback" not in server.output()


def test_sigterm_saves_and_exits_even_if_the_engine_hangs(tmp_path, tiny):
    with Server(tmp_path / "data", tiny, "--threads", "1") as server, ThreadPoolExecutor(4) as pool:
        household = Household(server, random.Random(0))
        working = household.work(pool)
        wait_for(lambda: household.saved)
        server.engine().suspend()
        assert end(server, signal.SIGTERM) == 0
        for each in working:
            each.result()
        assert_sound(server.data_folder, tmp_path / "copy")
        with closing(file.connect(tmp_path / "copy" / "fireside.db", "mode=ro")) as db:
            assert db.one("SELECT status FROM messages WHERE id = ?", household.cut) == "interrupted"
        server.start(wait=False)
        household.check()
        assert "Traceback" not in server.output()
