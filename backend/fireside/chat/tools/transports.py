"""The two ways to reach an MCP server. The SDK alone would buffer an endless answer, so each counts what arrives."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any, NamedTuple, TextIO, cast

import anyio
import httpx2
from anyio.abc import Process
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.os.win32 import utilities as windows
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from fireside.chat.store.tool_servers import ServerConfig

EXIT_SECONDS = 0.5  # after its input is closed, and again between SIGTERM and SIGKILL


class Listener(NamedTuple):
    received: Callable[[bytes], None]  # raises once it is too much
    logged: Callable[[str], None]  # what may explain a failure to the owner
    ended: Callable[[], None]


@asynccontextmanager
async def stdio(config: ServerConfig, listener: Listener) -> AsyncIterator[Any]:
    process = await _start(config)
    to_session, from_server = anyio.create_memory_object_stream[SessionMessage]()
    to_server, from_session = anyio.create_memory_object_stream[SessionMessage]()
    try:
        async with to_session, from_server, to_server, from_session, anyio.create_task_group() as group:
            group.start_soon(_read, process, to_session, listener)
            group.start_soon(_read_log, process, listener)
            group.start_soon(_write, process, from_session)
            yield from_server, to_server
            group.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True):
            await _end(process)


@asynccontextmanager
async def streamable_http(config: ServerConfig, listener: Listener) -> AsyncIterator[Any]:
    async def watch(response: httpx2.Response) -> None:
        if response.is_error:
            listener.logged(f"HTTP {response.status_code} {response.reason_phrase}\n")
        if response.headers.get("Content-Encoding", "identity") != "identity":  # its size would not be the counted one
            raise httpx2.DecodingError("The server compressed its answer, though it was asked not to.")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Counted(response.stream, listener)

    headers = config.headers | {"Accept-Encoding": "identity"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=None, event_hooks={"response": [watch]}) as client,
        streamable_http_client(config.url, http_client=client, max_sse_event_size=None) as streams,
    ):
        yield streams


class _Counted(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, listener: Listener) -> None:
        self._stream, self._listener = stream, listener

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._listener.received(chunk)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _start(config: ServerConfig) -> Process:
    """In a process group or a job of its own, so that what it starts can be ended with it."""
    command = str(Path(config.command).expanduser()) if config.command.startswith("~") else config.command
    env = get_default_environment() | {name: str(value) for name, value in config.env.items()}
    cwd = Path(config.cwd).expanduser() if config.cwd else None
    if sys.platform == "win32":
        command = windows.get_windows_executable_command(command)  # npx is npx.cmd
        process = await windows.create_windows_process(command, list(config.args), env, cast(TextIO, PIPE), cwd)
        assert isinstance(process, Process)  # as on every event loop but the selector's
    else:
        process = await anyio.open_process([command, *config.args], env=env, cwd=cwd, start_new_session=True)
    return process


async def _read(process: Process, to_session: MemoryObjectSendStream[SessionMessage], listener: Listener) -> None:
    assert process.stdout
    unfinished: list[bytes] = []
    async for chunk in process.stdout:
        listener.received(chunk)
        unfinished.append(chunk)
        if b"\n" in chunk:
            *lines, rest = b"".join(unfinished).split(b"\n")
            unfinished = [rest]
            for line in (each.decode(errors="replace") for each in lines):
                try:
                    message = jsonrpc_message_adapter.validate_json(line, by_name=False)
                except ValueError:  # many servers print a banner
                    listener.logged(f"{line}\n")
                else:
                    await to_session.send(SessionMessage(message))
    await anyio.sleep(0.1)  # for its last answer to be taken, and its last words on stderr
    listener.ended()


async def _read_log(process: Process, listener: Listener) -> None:
    assert process.stderr
    async for chunk in process.stderr:
        listener.logged(chunk.decode(errors="replace"))
        await anyio.sleep(0.01)  # an endless log then waits on its pipe, and costs us little


async def _write(process: Process, from_session: MemoryObjectReceiveStream[SessionMessage]) -> None:
    assert process.stdin
    async for each in from_session:
        with suppress(anyio.BrokenResourceError, OSError):  # it has exited, which the reader reports
            await process.stdin.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


async def _end(process: Process) -> None:
    assert process.stdin
    with anyio.move_on_after(EXIT_SECONDS):
        await process.stdin.aclose()
        await process.wait()
    if sys.platform == "win32":
        await windows.terminate_windows_process_tree(process)
    else:
        await terminate_posix_process_tree(process, EXIT_SECONDS)
    with anyio.move_on_after(EXIT_SECONDS):
        await process.aclose()
