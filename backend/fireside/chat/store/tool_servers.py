"""MCP servers, who may use each, and the tools that each person lets run without approval."""

from collections.abc import Collection, Sequence

import msgspec

from fireside.chat.errors import NotFoundError
from fireside.chat.records import OWNER, ToolCall
from fireside.chat.store import people
from fireside.chat.store.transaction import AMONG, Transaction, decoded, to_json
from fireside.text.messages import Tool


class ServerConfig(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An entry of `mcpServers`. Other programs' own fields are ignored. Any part of it may be a secret."""

    type: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str | int] = {}
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False


class ToolServer(msgspec.Struct, frozen=True):
    name: str
    config: ServerConfig
    tools: tuple[Tool, ...]  # as it last listed them, so that a prompt needs no running server
    timeout_seconds: int
    everyone: bool
    people: tuple[str, ...]  # beside the owner

    def admits(self, person: str) -> bool:
        return self.everyone or person in (OWNER, *self.people)


def listed(db: Transaction, person: str) -> list[ToolServer]:
    """Those that the person may use."""
    if people.is_managed(db, person):
        return []
    users = "SELECT json_group_array(person) FROM tool_users WHERE server = name"
    rows = db.execute(f"SELECT *, ({users}) AS people FROM tool_servers ORDER BY name")
    servers = (msgspec.convert(decoded(row, "config", "tools", "people"), ToolServer, strict=False) for row in rows)
    return [server for server in servers if server.admits(person)]


def find(db: Transaction, person: str, name: str) -> ToolServer | None:
    return next((server for server in listed(db, person) if server.name == name), None)


def get(db: Transaction, person: str, name: str) -> ToolServer:
    if server := find(db, person, name):
        return server
    raise NotFoundError("There is no such tool server among those that you may use.")


def save(db: Transaction, name: str, config: ServerConfig) -> None:
    sql = "INSERT INTO tool_servers (name, config) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET config = ?2, tools = '[]'"
    db.execute(f"{sql} WHERE config != ?2", (name, to_json(config)))


def save_tools(db: Transaction, server: ToolServer, tools: Sequence[Tool]) -> None:
    """Unless the server has been replaced since they were listed."""
    values = to_json(tools), server.name, to_json(server.config)
    db.execute("UPDATE tool_servers SET tools = ? WHERE name = ? AND config = ?", values)


def change(db: Transaction, name: str, column: str, value: int) -> None:
    db.execute(f"UPDATE tool_servers SET {column} = ? WHERE name = ?", (value, name))


def set_people(db: Transaction, name: str, ids: Collection[str]) -> None:
    db.execute("DELETE FROM tool_users WHERE server = ?", (name,))
    sql = f"INSERT INTO tool_users SELECT ?, id FROM people WHERE id {AMONG}"
    db.execute(sql, (name, to_json(list(ids))))


def delete(db: Transaction, name: str) -> None:
    db.execute("DELETE FROM tool_servers WHERE name = ?", (name,))


def allowed(db: Transaction, person: str, server: str) -> list[str]:
    return db.column("SELECT tool FROM allowed_tools WHERE person = ? AND server = ? ORDER BY tool", person, server)


def set_allowed(db: Transaction, person: str, server: str, tool: str, is_allowed: bool) -> None:
    add = "INSERT OR IGNORE INTO allowed_tools VALUES (?, ?, ?)"
    remove = "DELETE FROM allowed_tools WHERE person = ? AND server = ? AND tool = ?"
    db.execute(add if is_allowed else remove, (person, server, tool))


def needs_approval(db: Transaction, person: str, members: Sequence[str], call: ToolCall) -> bool:
    """Always in a room with someone who may not use the server, since they can steer the call and read its result."""
    is_everyones = all(find(db, each, call.server) for each in (person, *members))
    return not (is_everyones and call.tool in allowed(db, person, call.server))
