"""A client that follows docs/reference/server.md, as the page does."""

import copy
import secrets
import threading
from contextlib import suppress

import requests
import socketio

from tests.support.server import wait_for

# Sampling for the tiny model: whole words in place of random bytes, and a reply that goes on until it is stopped.
WORDS = {"logit_bias": dict.fromkeys(map(str, range(259, 300)), 100)}
ENDLESS = WORDS | {"max_tokens": 2**24}


def new_id():
    return secrets.token_urlsafe(9)


class Chat:
    """One conversation, over HTTP."""

    def __init__(self, server, *, kind="chat", title="Named", sampling=None, temporary=False, **settings):
        self.api = server.api
        settings.setdefault("summarize", False)  # or chapters would be written behind tests of other things
        settings["sampling"] = {"max_tokens": 8, "ignore_eos": True} | (sampling or {})
        route, new = (
            ("/temporary-chats", {})
            if temporary
            else ("/conversations", {"id": new_id(), "kind": kind, "title": title})
        )
        self.id = self.api.post(route, new | {"settings": settings})["id"]
        self.path = f"/conversations/{self.id}"

    def of(self, person):
        """The same conversation, as another person calls it."""
        theirs = copy.copy(self)
        theirs.api = person.api
        return theirs

    def share(self, person, access="play"):
        self.api.put(f"{self.path}/members/{person.id}", {"access": access})
        return self.of(person)

    def conversation(self):
        return self.api.get(self.path)["conversation"]

    def messages(self):
        return self.api.get(f"{self.path}/messages", limit=1000)

    def contents(self):
        return [message["content"] for message in self.messages()]

    def prompt(self):
        return self.api.get(f"{self.path}/prompt")["text"]

    def add(self, content, **fields):
        """Store a message, and return its id."""
        return self.api.post(f"{self.path}/messages", {"id": new_id(), "content": content, **fields})["id"]

    def send(self, content, **fields):
        """Store a message, and return the id of the reply that it asks for."""
        self.add(content, reply=(reply := new_id()), **fields)
        return reply

    def ask(self, content, **fields):
        return self.ended(self.send(content, **fields))

    def reply(self, **fields):
        return self.ended(self.api.post(f"{self.path}/replies", {"id": new_id(), **fields})["id"])

    def message(self, id):
        return self.api.get(f"{self.path}/messages", until=id, limit=1)[0]

    def ended(self, id):
        return wait_for(lambda: (message := self.message(id))["status"] != "writing" and message)

    def change(self, **fields):
        return self.api.patch(self.path, fields)

    def configure(self, sampling=None, **settings):
        now = self.conversation()["settings"]
        self.change(settings=now | settings | {"sampling": now["sampling"] | (sampling or {})})

    def stop(self):
        self.api.post(f"{self.path}/stop")


def growing_reply(chat):
    id = chat.send("Go on")
    wait_for(lambda: len(chat.message(id)["content"]) > 20)
    return id


def pages_of(server, chat):
    while True:
        with suppress(FileNotFoundError):  # one was deleted meanwhile
            return [path for path in (server.data_folder / "cache").iterdir() if chat.id.encode() in path.read_bytes()]


class Tab:
    """A socket, and what it has been told of one conversation."""

    def __init__(self, server, chat=None, transport="websocket"):
        self.server, self.chat, self.transport = server, chat, transport
        self.seq = self.conversation = self.status = None
        self.messages, self.updates, self.listings, self.statuses = {}, [], [], []
        self.presence = None
        self.reading = threading.Event()  # cleared, it acknowledges nothing
        self.reading.set()

    def __enter__(self):
        polling = requests.Session()  # the client gives its own headers to the first request only
        polling.headers.update(self.server.api.headers)
        self.socket = socketio.Client(reconnection=False, http_session=polling)
        self.socket.on("update", self._apply)
        self.socket.on("listings", self.listings.append)
        self.socket.on("status", self.statuses.append)
        self.socket.on("presence", lambda presence: setattr(self, "presence", presence))
        headers = dict(self.server.api.headers)  # it takes the cookie out
        self.socket.connect(self.server.url, headers, transports=[self.transport], wait_timeout=30)
        if self.chat:
            assert self.socket.call("watch", {"conversation": self.chat.id, "seq": self.seq}) == {}
        return self

    def __exit__(self, *_):
        self.reading.set()
        self.socket.disconnect()

    def text(self, id):
        return self.messages.get(id, {}).get("content", "")

    def ended(self, id):
        return wait_for(lambda: self.messages.get(id, {}).get("status", "writing") != "writing" and self.messages[id])

    def _apply(self, update):
        self.updates.append(update)
        held = {} if update["reset"] else dict(self.messages)
        held |= {message["id"]: message for message in update["messages"]}
        for growth in update["growth"]:
            message = held[growth["message"]]
            grown = {"content": growth["text"], "reasoning": growth.get("reasoning", "")}
            held[message["id"]] = message | {name: message[name] + more for name, more in grown.items()}
        self.messages, self.seq = held, update["seq"]
        self.conversation = update["conversation"] or self.conversation
        self.reading.wait()
