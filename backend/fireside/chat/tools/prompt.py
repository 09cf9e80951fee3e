"""Puts the tools that a person may use into a history, and past calls into the shape that templates take."""

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

import xxhash
from msgspec.structs import replace

from fireside.chat.prompt.builder import History, OfferedTool, Turn
from fireside.chat.records import ToolCall
from fireside.chat.store import tool_servers
from fireside.chat.store.database import Database
from fireside.chat.store.tool_servers import ToolServer
from fireside.text import messages
from fireside.text.messages import Message
from fireside.text.tokenizer import Tokenizer

_CUT = "\n[The rest is left out for lack of room.]"


def with_tools(database: Database, history: History, person: str) -> History:
    """Stories and notepads have none."""
    state = history.state
    if state.scene or state.kind != "chat":
        return dataclasses.replace(history, turns=[turn for turn in history.turns if not _is_of_call(turn)])
    if state.settings.tools:
        with database.read() as db:
            servers = [each for each in tool_servers.listed(db, person) if each.name in state.settings.tools]
        history = dataclasses.replace(history, tools=tuple(_offered(servers)))
    if not any(turn.call for turn in history.turns):
        return history
    room = max(history.model.info.context - history.format.fixed_tokens, 0) // 2
    return dataclasses.replace(history, turns=_paired(list(_shortened(history.turns, history.model.tokenizer, room))))


def _is_of_call(turn: Turn) -> bool:
    return bool(turn.call) or (turn.message.role == "assistant" and not turn.message.content.strip())


def _offered(servers: Sequence[ToolServer]) -> Iterator[OfferedTool]:
    """Under names that every call syntax can write, and with the server's where two have the same."""
    listed = [(server.name, tool) for server in servers for tool in server.tools]
    uses, taken = Counter(_identifier(tool.name) for _, tool in listed), set()
    for server, tool in listed:
        name = _identifier(tool.name if uses[_identifier(tool.name)] == 1 else f"{server}_{tool.name}")
        while name in taken:
            name += "_"
        taken.add(name)
        yield OfferedTool(server, tool.name, replace(tool, name=name))


def _identifier(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)[:64]


def _shortened(turns: list[Turn], tokenizer: Tokenizer, room: int) -> Iterator[Turn]:
    """The results for one question share `room` tokens. Shares only ever halve, so that most steps keep the cache."""
    for _, group in groupby(turns, key=lambda turn: turn.message.role == "user"):
        exchange = list(group)
        share = room >> max(sum(bool(turn.call) for turn in exchange) - 1, 1).bit_length()
        for turn in exchange:
            text = whole = turn.message.content
            while turn.call and len(text.encode()) > share and (count := tokenizer.count(text, 4 * share)) > share:
                text = text[: len(text) * share // count]
            yield turn if text == whole else turn._replace(message=replace(turn.message, content=text + _CUT))


def _paired(turns: list[Turn]) -> list[Turn]:
    """A stored message holds a call and its result, so hiding or deleting one never leaves half of a pair."""
    paired: list[Turn] = []
    caller = 0  # the index of the reply that the calls so far belong to
    for turn in turns:
        if turn.call:
            if not paired or paired[-1].message.role not in ("assistant", "tool"):
                paired.append(Turn(turn.id, turn.depth, Message("assistant", "")))
            caller = caller if paired[-1].call else len(paired) - 1
            call, reply = _as_written(turn.call, turn.id or ""), paired[caller]
            paired[caller] = reply._replace(message=replace(reply.message, calls=(*reply.message.calls, call)))
            turn = turn._replace(message=replace(turn.message, name=call.name, call_id=call.id))
        paired.append(turn)
    return paired


def _as_written(call: ToolCall, message: str) -> messages.ToolCall:
    id = xxhash.xxh64_hexdigest(message.encode())[:9]  # Mistral's templates insist on nine letters and digits
    return messages.ToolCall(id, call.function, call.arguments, json.dumps(call.arguments, ensure_ascii=False))
