"""A conversation that the running server holds, just as it holds those of the page."""

import queue
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import socketio

from fireside.chat.conversations.updates import Update
from fireside.chat.ids import new_id
from fireside.client import CONNECT_SECONDS, Client
from fireside.errors import FiresideError


class ServerChat:
    def __init__(self, server: Client, settings: dict[str, Any]) -> None:
        self._server, self._settings = server, settings
        self._id, self._has_begun = new_id(), False

    def reply(self, question: str) -> Generator[tuple[bool, str], None, None]:
        """Each piece, after whether it is reasoning. To close it early is to stop the reply."""
        server, path, reply = self._server, f"/api/conversations/{self._id}", new_id()
        if not self._has_begun:
            self._begin()
        try:
            server.call("POST", f"{path}/messages", {"id": new_id(), "content": question, "reply": reply})
            with self._updates() as updates:
                yield from _pieces(updates, reply)
        except (KeyboardInterrupt, GeneratorExit):
            with suppress(FiresideError):
                server.call("POST", f"{path}/stop")
            raise

    def _begin(self) -> None:
        """With the settings that were given, over those that a chat in the page would begin with."""
        usual = self._server.call("POST", "/api/conversations", {"id": self._id})["settings"]
        given = {name: value for name, value in self._settings.items() if value is not None}
        settings = usual | given | {"sampling": usual["sampling"] | given.get("sampling", {})}
        settings["tools"] = []  # a call could not be shown or approved here
        self._server.call("PATCH", f"/api/conversations/{self._id}", {"settings": settings})
        self._has_begun = True

    @contextmanager
    def _updates(self) -> Iterator[Iterator[Update]]:
        inbox = queue.SimpleQueue[object]()
        direct = {"http_no_proxy": ["*"], "http_proxy_host": "unused"}  # the first holds only beside the second
        socket = socketio.Client(
            reconnection=False, ssl_verify=False, handle_sigint=False, websocket_extra_options=direct
        )
        socket.on("update", inbox.put)
        socket.on("disconnect", lambda *_: inbox.put(None))
        try:
            socket.connect(
                self._server.url, self._server.headers, transports=["websocket"], wait_timeout=CONNECT_SECONDS
            )
            if refusal := socket.call("watch", {"conversation": self._id}):
                raise FiresideError(refusal["error"]["message"])
            yield (msgspec.convert(each, Update) for each in iter(inbox.get, None))
        except socketio.exceptions.SocketIOError as error:
            raise FiresideError(
                f"The server at {self._server.url} did not answer ({error}). See that it runs."
            ) from None
        finally:
            socket.disconnect()


def _pieces(updates: Iterator[Update], reply: str) -> Iterator[tuple[bool, str]]:
    texts, shown, status, error = {True: "", False: ""}, {True: 0, False: 0}, "writing", None
    for update in updates:
        for message in (each for each in update.messages if each.id == reply):
            texts, status, error = {True: message.reasoning, False: message.content}, message.status, message.error
        for growth in (each for each in update.growth if each.message == reply):
            texts = {True: texts[True] + growth.reasoning, False: texts[False] + growth.text}
        for is_reasoning, text in texts.items():
            if more := text[shown[is_reasoning] :]:
                shown[is_reasoning] = len(text)
                yield is_reasoning, more
        if status != "writing":
            break
    if status in ("writing", "interrupted", "failed"):
        raise FiresideError(error or "The server stopped before the reply had ended. See that it runs.")
