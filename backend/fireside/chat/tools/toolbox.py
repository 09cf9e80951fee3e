"""The tool servers as the rest of Fireside uses them: blocking calls, from any thread."""

import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent import futures
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, TypeVar

from fireside.chat.errors import NotFoundError
from fireside.chat.records import OWNER, ToolCall
from fireside.chat.store import tool_servers
from fireside.chat.store.database import Database
from fireside.chat.store.tool_servers import ServerConfig, ToolServer
from fireside.chat.tools import config
from fireside.chat.tools.errors import AbandonedError, ToolError
from fireside.errors import OptionError
from fireside.text.grammar import SchemaError
from fireside.text.messages import Tool
from fireside.text.tool_calls.parameters import Parameters

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

    from fireside.chat.tools.client import Sessions

MAX_RESULT_CHARACTERS = 100_000
POLL_SECONDS = 0.05

Answer = TypeVar("Answer")


class Toolbox:
    def __init__(self, database: Database) -> None:
        self.problems: dict[str, ToolError] = {}  # how each server last failed, unless it has answered since
        self._database = database
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._exits = ExitStack()
        self._running: tuple[BlockingPortal, Sessions] | None = None

    def add(self, entries: Mapping[str, ServerConfig]) -> list[str]:
        """One that has another's name replaces it. Nothing is started yet. Returns their names."""
        enabled = {name: entry for name, entry in entries.items() if not entry.disabled}
        if not enabled:
            raise OptionError("`mcpServers` has no server that is enabled.")
        with self._database.write() as db:
            for name, entry in enabled.items():
                config.check(name, entry)
                tool_servers.save(db, name, entry)
        for name in enabled:
            self._end(name)
        return list(enabled)

    def remove(self, name: str) -> None:
        with self._database.write() as db:
            tool_servers.delete(db, name)
        self._end(name)

    def connect(self, name: str) -> None:
        """List its tools anew. A failure is kept in `problems`."""
        with suppress(ToolError):
            self._refresh(self._server(OWNER, name), threading.Event())

    def call(self, person: str, call: ToolCall, stopping: threading.Event) -> tuple[str, bool]:
        """The result, and whether it reports an error. Raises ToolError or AbandonedError if there is none."""
        try:
            self._refresh(self._server(person, call.server), stopping)
            server = self._server(person, call.server)  # its start may have taken long
        except NotFoundError:
            raise ToolError("The tool's server has been removed, or is no longer yours to use.") from None
        if all(tool.name != call.tool for tool in server.tools):
            raise ToolError("The server no longer has this tool.")
        text, is_error = self._ask(server, lambda sessions: sessions.call(server, call.tool, call.arguments), stopping)
        text = config.redact(text, server.config).replace("\0", "\ufffd")
        if len(text) > MAX_RESULT_CHARACTERS:
            text = f"{text[:MAX_RESULT_CHARACTERS]}\n[Cut off: the result had {len(text):,} characters.]"
        return text, is_error

    def close(self) -> None:
        with self._lock:
            self._closing.set()
            self._exits.close()

    def _server(self, person: str, name: str) -> ToolServer:
        with self._database.read() as db:
            return tool_servers.get(db, person, name)

    def _refresh(self, server: ToolServer, stopping: threading.Event) -> None:
        listed = self._ask(server, lambda sessions: sessions.list_tools(server), stopping)
        named = {
            tool.name: Tool(tool.name, config.redact(tool.description, server.config), tool.parameters)
            for tool in listed
        }
        if tuple(named.values()) != server.tools:
            usable = list(filter(_is_usable, named.values()))
            with self._database.write() as db:
                tool_servers.save_tools(db, server, usable)

    def _ask(
        self, server: ToolServer, ask: Callable[["Sessions"], Awaitable[Answer]], stopping: threading.Event
    ) -> Answer:
        with self._lock:
            if stopping.is_set() or self._closing.is_set():
                raise AbandonedError
            portal, sessions = self._running = self._running or self._start()
            future = portal.start_task_soon(ask, sessions)
        while not (futures.wait([future], POLL_SECONDS).done or stopping.is_set() or self._closing.is_set()):
            pass
        if future.cancel() or (self._closing.is_set() and future.exception()):
            raise AbandonedError
        try:
            answer = future.result()
        except ToolError as error:
            self.problems[server.name] = ToolError(str(error), config.redact(error.detail, server.config).strip())
            raise
        self.problems.pop(server.name, None)
        return answer

    def _start(self) -> tuple["BlockingPortal", "Sessions"]:
        # The SDK is slow to import and large, and most people use no tools.
        from anyio.from_thread import start_blocking_portal

        from fireside.chat.tools.client import Sessions

        portal, sessions = self._exits.enter_context(start_blocking_portal(name="tools")), Sessions()
        self._exits.callback(portal.call, sessions.close)
        return portal, sessions

    def _end(self, name: str) -> None:
        self.problems.pop(name, None)
        with self._lock:
            if self._running and not self._closing.is_set():
                portal, sessions = self._running
                portal.call(sessions.end, name)


def _is_usable(tool: Tool) -> bool:
    """One tool with a broken schema must not fail every reply."""
    try:
        Parameters(tool)
    except SchemaError:
        return False
    return bool(tool.name)
