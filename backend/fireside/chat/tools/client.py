"""Sessions with MCP servers, on the SDK. All of this runs on one asyncio loop, apart from the web server's."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import msgspec
from mcp import Client, MCPError, types
from pydantic import ValidationError

import fireside
from fireside.chat.store.tool_servers import ServerConfig, ToolServer
from fireside.chat.tools import transports
from fireside.chat.tools.errors import ToolError
from fireside.text.messages import Tool

START_SECONDS = 120  # npx and uvx download a server at its first start
MAX_TOOLS = 500
MAX_ANSWER_BYTES = 16 * 2**20  # all that a server sends after a request
MAX_ANSWER_LINES = 50_000  # each is parsed, however short
LOG_CHARACTERS = 2000

Answer = TypeVar("Answer")


class Sessions:
    """One for each server, opened at its first use."""

    def __init__(self) -> None:
        logging.getLogger("mcp").setLevel(logging.CRITICAL)  # its tracebacks quote addresses, with their keys
        self._current: dict[str, _Session] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def list_tools(self, server: ToolServer) -> list[Tool]:
        """Unlike a call it is safe to repeat, so this is what finds and replaces a session that has gone stale."""
        if (session := self._session(server)).is_open:
            with suppress(ToolError):
                return await session.request(_list_tools, server.timeout_seconds)
            session.retire()
        return await self._session(server).request(_list_tools, START_SECONDS)

    async def call(self, server: ToolServer, tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """The result as text, and whether it reports an error. The request is never sent twice."""

        async def send(client: Client) -> tuple[str, bool]:
            try:
                result = await client.call_tool(tool, arguments)
            except MCPError as error:
                if error.code != types.INVALID_PARAMS:
                    raise
                return error.message, True  # which the model can mend
            texts = [_text(block) for block in result.content]
            if not texts and result.structured_content is not None:
                texts = [msgspec.json.encode(result.structured_content).decode()]
            return "\n\n".join(texts), result.is_error

        return await self._session(server).request(send, server.timeout_seconds)

    async def end(self, name: str) -> None:
        if session := self._current.pop(name, None):
            session.end("The tool's server was changed or removed.")

    async def close(self) -> None:
        for name in list(self._current):
            await self.end(name)
        await asyncio.gather(*self._tasks)

    def _session(self, server: ToolServer) -> "_Session":
        session = self._current.get(server.name)
        if session and session.config != server.config:
            session.retire()
        if not session or session.is_retired:
            self._current[server.name] = session = _Session(server.config)
            self._tasks.add(task := asyncio.create_task(session.hold()))
            task.add_done_callback(self._tasks.discard)
        return session


class _Session:
    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self.is_retired = False  # it takes no more requests
        self._client: Client | None = None
        self._opened = anyio.Event()
        self._life = anyio.CancelScope()
        self._requests: set[anyio.CancelScope] = set()
        self._ending = self._log = ""
        self._bytes = self._lines = 0

    @property
    def is_open(self) -> bool:
        return self._opened.is_set()

    async def hold(self) -> None:
        """The SDK's client must be entered and left by one task."""
        connect = transports.stdio if self.config.command else transports.streamable_http
        transport = connect(self.config, transports.Listener(self._received, self._logged, self._ended))
        about = types.Implementation(name="Fireside", version=fireside.__version__)
        try:
            with self._life:
                async with Client(transport, client_info=about, cache=None, validate_tool_results=False) as client:
                    self._client = client
                    self._opened.set()
                    await anyio.sleep_forever()
        except Exception as error:  # whatever a foreign program or the network can cause
            self._logged(_described(error))
            self._ended()

    async def request(self, send: Callable[[Client], Awaitable[Answer]], seconds: float) -> Answer:
        with anyio.move_on_after(seconds) as scope:
            self._requests.add(scope)
            try:
                await self._opened.wait()
                assert self._client
                self._bytes = self._lines = 0
                return await send(self._client)
            except (MCPError, ValidationError, RuntimeError) as error:
                is_gone = isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED
                self.is_retired |= is_gone
                problem = "stopped before it answered" if is_gone else "answered with an error"
                raise ToolError(self._ending or f"The tool's server {problem}.", self._log + str(error)) from None
            except anyio.get_cancelled_exc_class():
                self.is_retired = True  # a server is free to ignore the SDK's notice of cancellation
                raise
            finally:
                self._requests.remove(scope)
                if self.is_retired:
                    self.retire()
        raise ToolError(self._ending or f"The tool's server gave no answer in {seconds} s, and was cut off.", self._log)

    def retire(self) -> None:
        """End it once the requests that others have in flight are answered."""
        self.is_retired = True
        if not self._requests:
            self._life.cancel()

    def end(self, reason: str) -> None:
        self.is_retired, self._ending = True, self._ending or reason
        for scope in (*self._requests, self._life):
            scope.cancel()

    def _ended(self) -> None:
        self.end(f"The tool's server {'stopped before it answered' if self.is_open else 'could not be reached'}.")

    def _received(self, chunk: bytes) -> None:
        self._bytes += len(chunk)
        self._lines += chunk.count(b"\n")
        if self._bytes > MAX_ANSWER_BYTES or self._lines > MAX_ANSWER_LINES:
            limits = f"{MAX_ANSWER_BYTES >> 20} MB or {MAX_ANSWER_LINES:,} lines"
            self.end(f"The tool's server sent more than {limits}, and was cut off.")
            raise ToolError(self._ending)

    def _logged(self, text: str) -> None:
        self._log = (self._log + text)[-LOG_CHARACTERS:]


async def _list_tools(client: Client) -> list[Tool]:
    tools: list[Tool] = []
    cursor = None
    while client.server_capabilities.tools is not None:
        page = await client.list_tools(cursor=cursor)
        tools += [Tool(each.name, (each.description or "").strip(), each.input_schema) for each in page.tools]
        if len(tools) > MAX_TOOLS:
            raise ToolError(f"The server has more than {MAX_TOOLS} tools.")
        if not (cursor := page.next_cursor):
            break
    return tools


def _text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"{block.name}: {block.uri}"
        case types.EmbeddedResource():
            return f"[The file {block.resource.uri}, which is not text, is left out.]"
    return f"[A result of type {block.mime_type}, which is not text, is left out.]"


def _described(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "".join(map(_described, error.exceptions))
    return f"{str(error) or type(error).__name__}\n"
