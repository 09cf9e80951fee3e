"""Tool servers, and the approval of calls."""

from typing import Annotated

from flask import request
from msgspec import Meta, Struct

from fireside.chat.commands import Command
from fireside.chat.errors import NotFoundError
from fireside.chat.generation.calls import Decision
from fireside.chat.records import OWNER, Id, Message
from fireside.chat.store import tool_servers
from fireside.chat.store.tool_servers import ServerConfig, ToolServer
from fireside.chat.store.transaction import Transaction
from fireside.chat.tools import config
from fireside.server.calls import person, services
from fireside.server.errors import ForbiddenError
from fireside.server.permissions import Who
from fireside.server.routing import Routes
from fireside.server.transport.peer import is_own_account

routes = Routes("tools", "/api")


class NewServers(Command, frozen=True):
    mcpServers: Annotated[dict[str, ServerConfig], Meta(max_length=100)]


class ToolServerChange(Command, frozen=True):
    everyone: bool | None = None
    people: Annotated[list[Id], Meta(max_length=1000)] | None = None
    timeout_seconds: Annotated[int, Meta(ge=1, le=3600)] | None = None


class Allowance(Command, frozen=True):
    tool: str
    allowed: bool


class Approval(Command, frozen=True):
    decision: Decision


class ShownTool(Struct):
    name: str
    description: str
    allowed: bool  # by the person who asks


class ToolServerSetup(Struct):
    """For the owner alone. The configuration itself is never sent back."""

    target: str
    timeout_seconds: int
    everyone: bool
    people: tuple[str, ...]
    problem: str | None
    log: str


class ShownToolServer(Struct):
    name: str
    tools: list[ShownTool]
    setup: ToolServerSetup | None


@routes.on("GET /tool-servers", Who.PERSON)
def listed(db: Transaction) -> list[ShownToolServer]:
    return [_shown(db, server) for server in tool_servers.listed(db, person())]


@routes.on("POST /tool-servers", Who.SERVER_OWNER)
def add(body: NewServers) -> list[ShownToolServer]:
    runs_commands = any(server.command for server in body.mcpServers.values())
    if runs_commands and not (services().site.is_shared or is_own_account(request.environ)):
        raise ForbiddenError(
            "Only the account that runs Fireside may add a command. Use a browser of that account, or start Fireside "
            "with sharing on and sign in."
        )
    names = services().toolbox.add(body.mcpServers)
    services().erase_deleted()  # the secrets that these replace
    return list(map(_changed, names))


@routes.on("POST /tool-servers/<server>/connect", Who.SERVER_OWNER)
def connect(server: str) -> ShownToolServer:
    services().toolbox.connect(server)
    return _changed(server)


@routes.on("PATCH /tool-servers/<server>", Who.SERVER_OWNER)
def change(server: str, body: ToolServerChange) -> ShownToolServer:
    with services().database.write() as db:
        tool_servers.get(db, OWNER, server)
        for column in ("everyone", "timeout_seconds"):
            if (value := getattr(body, column)) is not None:
                tool_servers.change(db, server, column, value)
        if body.people is not None:
            tool_servers.set_people(db, server, body.people)
    return _changed(server)


@routes.on("DELETE /tool-servers/<server>", Who.SERVER_OWNER)
def remove(server: str) -> None:
    services().toolbox.remove(server)
    services().notifier.people_changed()


@routes.on("POST /tool-servers/<server>/allowances", Who.UNMANAGED)
def allow(db: Transaction, server: str, body: Allowance) -> None:
    if all(tool.name != body.tool for tool in tool_servers.get(db, person(), server).tools):
        raise NotFoundError("That server has no such tool.")
    tool_servers.set_allowed(db, person(), server, body.tool, body.allowed)


@routes.on("POST /conversations/<conversation>/messages/<message>/approval", Who.PLAYER | Who.UNMANAGED)
def decide(conversation: str, message: str, body: Approval) -> Message:
    with services().admission.reserved(person()):
        return services().turns.calls.decide(person(), conversation, message, body.decision)


def _changed(name: str) -> ShownToolServer:
    services().notifier.people_changed()
    with services().database.read() as db:
        return _shown(db, tool_servers.get(db, OWNER, name))


def _shown(db: Transaction, server: ToolServer) -> ShownToolServer:
    allowed = tool_servers.allowed(db, person(), server.name)
    tools = [ShownTool(tool.name, tool.description, tool.name in allowed) for tool in server.tools]
    if person() != OWNER:
        return ShownToolServer(server.name, tools, None)
    error = services().toolbox.problems.get(server.name)
    problem, log = (str(error), error.detail) if error else (None, "")
    target = config.target(server.config)
    setup = ToolServerSetup(target, server.timeout_seconds, server.everyone, server.people, problem, log)
    return ShownToolServer(server.name, tools, setup)
