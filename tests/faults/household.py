"""People at work on a server that may go at any moment, and all that it has acknowledged to them."""

import random
import shutil
import time
from contextlib import closing, suppress

import requests

from fireside.chat.store import file, unfinished
from tests.faults.stored import column
from tests.support.client import ENDLESS, WORDS, Chat, new_id
from tests.support.documents import zipped
from tests.support.history import export, sentence
from tests.support.projects import Project
from tests.support.server import Api, wait_for
from tests.support.stories import Story, filler
from tests.tools.support import ANSWERING, CALLING, calls

LONG, SHORT = 100, 4  # messages
MOST_TRASHED = 60  # conversations. Emptying the trash is mostly cut short, so it would grow without end
GONE = (requests.ConnectionError, requests.exceptions.ChunkedEncodingError)
_FILES_OF_A_FOLDER = {"fireside.db", "backups", "cache", "revocations.json", "writer.lock", "server.url"}
_FILES = {length: export([length], "NAME").replace(b'"content": "', b'"content": "inNAME ') for length in (LONG, SHORT)}


class _Api(Api):
    def call(self, *arguments, **options):
        answer = super().call(*arguments, **options)
        if answer.status_code in (409, 507):
            assert any(words in answer.text for words in ("Fireside is stopping", "No model is loaded")), answer.text
            raise requests.ConnectionError
        return answer


def until_it_goes(job, *, repeats=False):
    with suppress(*GONE):
        job()
        while repeats:
            job()


class Household:
    """A kind of work is a generator. It prepares, yields what is to be cut short, and checks it after the restart."""

    def __init__(self, server, chance):
        self.server, self.api, self.chance = server, _Api(server.url), chance
        self.said = {}  # for each conversation, the texts of messages that it must have
        self.sizes = {}  # for each imported one or fork, how many it may have. With None it may be absent
        self.stored = {}  # the latest export
        self.least_calls = self.most_calls = 0
        self.source = self._import(LONG)

    def editing(self):
        chat, drafts, chance = self._chat(), [""], random.Random(self.chance.random())
        said = self.said[chat.id]
        said[chat.add("First")] = "First"

        def edit():
            old, text = chance.choice(chat.messages())["id"], sentence(chance, 5)
            how = chance.choice([{}, {}, {"replaces": old}, {"replaces": old, "keep_later": True}])
            drafts.append("")  # a new message clears it
            said[chat.add(text, **how)] = text
            drafts.append(text)  # which may be stored, until it is known to be
            self.api.put(f"{chat.path}/draft", {"content": text})
            drafts[:] = [text]
            time.sleep(0.05)

        yield edit
        assert self.stored[chat.id]["draft"]["content"] in drafts

    def talking(self):
        chat, endless, seen = self._chat(title="", sampling=WORDS), self._chat(sampling=ENDLESS), {}

        def talk():
            seen[cut := endless.send("Go on")] = ""
            while True:
                reply = chat.ask(text := sentence(self.chance, 5))
                self.said[chat.id][reply["parent"]] = text
                if reply["status"] != "interrupted":
                    self.said[chat.id][reply["id"]] = reply["content"]
                seen[cut] = endless.message(cut)["content"]

        yield talk
        for id, saved in seen.items():
            cut = endless.message(id)
            assert (cut["status"], cut["content"][: len(saved)]) == ("interrupted", saved)
            endless.configure(sampling={"max_tokens": 5})
            self.api.post(f"{endless.path}/messages/{id}/continue")  # which waits for the model
            continued = self.said[endless.id][id] = endless.ended(id)["content"]
            assert continued.startswith(cut["content"])
            assert len(continued) > len(cut["content"])

    def importing(self):
        """Half the time, onto the beginning of the same conversation."""
        id = self._import(SHORT) if self.chance.random() < 0.5 else None
        yield lambda: self._import(LONG, id, zips=self.chance.random() < 0.2)

    def forking(self):
        def fork():
            self.sizes[id := new_id()] = {None, LONG}
            self.api.post(f"/conversations/{self.source}/forks", {"id": id, "message": f"m{LONG - 1}"})
            self.sizes[id] = {LONG}

        yield fork

    def deleting(self):
        """A long conversation, and through the trash all else, so that the folder stays small."""
        long = next((id for id in self.sizes if id != self.source and self.sizes[id] == {LONG}), None)
        long = long or self._import(LONG)
        self.api.patch(f"/conversations/{long}", {"trashed": False})  # an earlier round may have left it in the trash
        others = [id for id in self.stored if id not in (self.source, long)]
        if others:
            self.api.patch("/conversations", {"ids": others, "trashed": True})

        def delete(steps):
            for path, ids in steps:
                for id in ids:
                    self.sizes[id] = {None, len(self.stored[id]["messages"]) if id in self.stored else LONG}
                self.api.delete(path)
                self.sizes |= {id: {None} for id in ids}

        steps = [(f"/conversations/{long}", [long]), ("/trash", others)]
        if len(others) > MOST_TRASHED:
            delete([steps.pop()])
        self.chance.shuffle(steps)  # a kill seldom comes late enough for the second
        yield lambda: delete(steps)

    def summarising(self):
        story, seen = Story(self, texts := filler(40)), {}
        self.said[story.id] = {f"m{number}": text for number, text in enumerate(texts)}
        fact = story.pin(text="The fox is tame.")["id"]
        self._wait_for_the_model()

        def summarise():
            story.change(settings=story.conversation()["settings"])
            while True:
                seen.update({each["id"]: each["text"] for each in story.memory()["chapters"]})
                time.sleep(0.1)

        yield summarise
        remembered = {each["id"]: each["text"] for each in self.stored[story.id]["remembered"]}
        assert remembered.items() >= (seen | {fact: "The fox is tame."}).items()
        if self.chance.random() < 0.3:  # the rest of them cost more than a kill
            self._wait_for_the_model()
            assert story.chapters()

    def indexing(self):
        project, text, added = Project(self), ". ".join(sentence(self.chance, 12) for _ in range(30)), []
        yield lambda: added.append(project.add("a.txt", text.encode()))
        (documents,) = (each["documents"] for each in self.api.get("/collections") if each["id"] == project.id)
        assert set(added) <= {each["document"] for each in documents}
        for path in (f"/documents/{each['document']}" for each in documents):
            assert "".join(each["text"] for each in self.api.get(f"{path}/passages")) == text
            status = wait_for(lambda path=path: not (status := self.api.get(f"{path}/index"))["working"] and status)
            assert status["embedded"] == status["passages"] > 1
        self.api.delete(project.path)

    def calling(self, tool_folder):
        """An approved call runs once at the most, and one that is shown as done has run."""
        chat, seen = self._chat(tools=["weather"], sampling=CALLING), {"pending", "interrupted", "done"}
        chat.ask("Do it")
        chat.configure(ANSWERING)
        call = chat.messages()[-1]["id"]

        def approve():
            self.api.post(f"{chat.path}/messages/{call}/approval", {"decision": "once"})
            seen.remove("pending")
            self.said[chat.id][call] = chat.ended(call)["content"]
            seen.remove("interrupted")

        yield approve
        status = chat.message(call)["status"]
        assert status in seen
        self.least_calls += status == "done"
        self.most_calls += status != "pending"
        assert self.least_calls <= len(calls(tool_folder)) <= self.most_calls

    def check(self):
        """What holds whatever the work was."""
        self.stored = {each["id"]: each for each in self.api.get("/export")["conversations"]}
        for id, sizes in self.sizes.items():
            assert (len(self.stored[id]["messages"]) if id in self.stored else None) in sizes, (id, sizes)
        gone = {id for id in self.sizes if id not in self.stored}
        self.said = {id: said for id, said in self.said.items() if id not in gone}
        for id, said in self.said.items():
            assert {each["id"]: each["content"] for each in self.stored[id]["messages"]}.items() >= said.items()
        everything = [each for chat in self.stored.values() for each in chat["messages"]]
        assert "writing" not in {each.get("status") for each in everything}
        words = {f"in{id[:-1]}" for id in gone if id.startswith("xq")}
        assert not any(self.api.get("/search", q=word) for word in words)

        database = self.server.data_folder / "fireside.db"
        wait_for(lambda: not column(database, f"{unfinished.CONVERSATIONS} UNION SELECT 1 FROM pending_erasure"))
        assert column(database, "SELECT count(*) FROM messages") == [len(everything)]
        held = b"".join(path.read_bytes() for path in (database, file.beside(database, "-wal")))
        assert not [word for word in words if word.encode() in held]
        assert {path.name.partition("-")[0] for path in self.server.data_folder.iterdir()} <= _FILES_OF_A_FOLDER
        self.sizes = {id: {len(self.stored[id]["messages"])} for id in self.sizes if id not in gone}

    def _wait_for_the_model(self):
        wait_for(lambda: self.server.health() == 200)

    def _chat(self, **settings):
        chat = Chat(self, **settings)
        self.said[chat.id] = {}
        return chat

    def _import(self, length, id=None, *, zips=False):
        """Each of its messages begins with a word that is made from its id."""
        id = id or f"xq{self.chance.getrandbits(40):x}z0"
        data = _FILES[length].replace(b"NAME", id[:-1].encode())
        self.sizes.setdefault(id, {None}).add(length)
        assert self.api.post("/import", data=zipped({"a.json": data}) if zips else data)["imported"]
        self.sizes[id] = {length}
        return id


def assert_sound(folder, scratch):
    """On a copy, so that it is the server that recovers the real one."""
    shutil.rmtree(scratch, ignore_errors=True)
    shutil.copytree(folder, scratch, ignore=shutil.ignore_patterns("cache", "backups"))
    with closing(file.connect(scratch / "fireside.db", "mode=rw")) as db:
        db.execute("PRAGMA synchronous = OFF")
        assert (db.one("PRAGMA integrity_check"), db.one("PRAGMA foreign_key_check")) == ("ok", None)
        for index in ("message_words", "title_words"):
            db.execute(f"INSERT INTO {index} ({index}) VALUES ('integrity-check')")
        to_be_erased = "1 IN pending_erasure AND rowid NOT IN (SELECT key FROM messages)"
        indexed = db.column(f"SELECT rowid FROM message_words WHERE NOT ({to_be_erased}) ORDER BY rowid")
        assert indexed == db.column("SELECT key FROM messages WHERE status != 'writing' ORDER BY key")
        absent = "NOT EXISTS (SELECT 1 FROM messages m WHERE m.conversation = {} AND m.id = {})"
        assert not db.one(
            f"SELECT id FROM messages c WHERE parent NOTNULL AND {absent.format('c.conversation', 'c.parent')}"
        )
        assert not db.one(f"SELECT id FROM conversations c WHERE leaf NOTNULL AND {absent.format('c.id', 'c.leaf')}")
