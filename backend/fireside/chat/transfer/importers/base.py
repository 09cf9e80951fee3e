"""What importers share: a place for parsed, and a way to build a sound tree from whatever a file links."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from fireside.chat.records import MAX_NAME, Preset, Role, Settings
from fireside.chat.roleplay.library import ValidRecord
from fireside.chat.transfer.archive import LATEST_TIME, Archived, ArchivedMessage, stable_id
from fireside.engine.settings import Sampling

Shape = TypeVar("Shape")


@dataclass
class ParsedFile:
    formats: list[str] = field(default_factory=list)
    conversations: list[Archived] = field(default_factory=list)
    presets: list[Preset] = field(default_factory=list)
    library: list[ValidRecord] = field(default_factory=list)
    uncast: set[str] = field(default_factory=set)  # conversations whose speakers may be characters of the library
    skipped: Counter[str] = field(default_factory=Counter)

    def note_format(self, name: str) -> None:
        if name not in self.formats:
            self.formats.append(name)

    def skip(self, what: str, count: int = 1) -> None:
        if count:
            self.skipped[what] += count

    def read_each(self, items: list[Any], read: Callable[[Any], Archived]) -> None:
        """One unreadable conversation does not cost the rest, but a file with none that can be read is an error."""
        problems = []
        for number, item in enumerate(items, start=1):
            try:
                self.conversations.append(read(item))
            except msgspec.ValidationError as error:
                problems.append(f"conversation {number}: {error}")
        if problems and len(problems) == len(items):
            raise msgspec.ValidationError(problems[0])
        for problem in problems:
            self.skip(f"Unreadable {problem}")


@dataclass(frozen=True)
class Node:
    """A message as its file links it. One with no role is left out, and its children take its place."""

    id: str
    parent: str | None
    role: Role | None = None
    content: str = ""
    name: str | None = None
    created: float | None = None
    model: str | None = None
    hidden: bool = False
    unfinished: bool = False


def convert(value: Any, shape: type[Shape]) -> Shape:
    """`value` as `shape`, with numbers and switches also accepted in quotes."""
    return msgspec.convert(value, shape, strict=False, str_keys=True)


def seconds(stamp: float | None) -> float | None:
    """A Unix time in seconds, given one in seconds or a finer unit."""
    if stamp is None or not 0 < stamp < 1e30:
        return None
    while stamp > LATEST_TIME:
        stamp /= 1000
    return stamp


def with_reasoning(reasoning: str | None, content: str) -> str:
    return f"<think>\n{reasoning.strip()}\n</think>\n\n{content}" if reasoning and reasoning.strip() else content


def usable_sampling(parsed: ParsedFile, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that `Sampling` accepts, since one that it does not would fail every reply."""
    usable = {}
    for name, value in values.items():
        try:
            usable[name] = msgspec.structs.asdict(convert({name: value}, Sampling))[name]
        except (msgspec.ValidationError, KeyError):
            parsed.skip(f"The setting {name}, whose value cannot be used")
    return msgspec.to_builtins(usable, str_keys=True)  # type: ignore[no-any-return]


def settings_from(
    parsed: ParsedFile, source: Mapping[str, Any], names: Mapping[str, str], system_prompt: str, **switches: Any
) -> Settings:
    """Settings with each of `source`'s values that `names` maps to a field of `Sampling`."""
    sampling = usable_sampling(
        parsed, {ours: source[theirs] for theirs, ours in names.items() if source.get(theirs) is not None}
    )
    if sampling.get("top_p") == 0:  # their way to turn it off
        sampling["top_p"] = 1.0
    return convert({"system_prompt": system_prompt, "sampling": sampling, **switches}, Settings)


def build(
    parsed: ParsedFile,
    identity: object,
    title: str | None,
    nodes: Iterable[Node],
    leaf: str | None = None,
    *,
    created: float | None = None,
    updated: float | None = None,
    **fields: Any,
) -> Archived:
    """A conversation from nodes in any order. Siblings keep theirs, and a node whose parent is missing is a root."""
    by_id = {node.id: node for node in nodes}
    children = defaultdict(list)
    for node in by_id.values():
        children[node.parent if node.parent in by_id else None].append(node)
    created = created or min((node.created for node in by_id.values() if node.created), default=time.time())
    kept: list[ArchivedMessage] = []
    nearest: dict[str | None, ArchivedMessage | None] = {}  # for each node, itself or its closest kept ancestor
    pending = children[None][::-1]
    while pending:
        node = pending.pop()
        above = nearest[node.id] = nearest.get(node.parent)
        if node.role:
            kept.append(_message(node, node.role, above, created))
            nearest[node.id] = kept[-1]
        pending += children[node.id][::-1]
    parsed.skip("Messages that are their own ancestors", len(by_id) - len(nearest))
    shown = nearest.get(leaf) or max(reversed(kept), key=lambda message: message.created, default=None)
    return Archived(
        id=stable_id(identity),
        title=" ".join((title or "").split())[:MAX_NAME],
        created=created,
        updated=updated or max((message.created for message in kept), default=created),
        leaf=shown.id if shown else None,
        messages=tuple(kept),
        **fields,
    )


def _message(node: Node, role: Role, above: ArchivedMessage | None, started: float) -> ArchivedMessage:
    return ArchivedMessage(
        id=stable_id(node.id),
        parent=above.id if above else None,
        role=role,
        name=node.name[:MAX_NAME] if node.name else None,
        content=node.content,
        created=node.created or (above.created if above else started),
        hidden=node.hidden,
        status="interrupted" if node.unfinished else "done",
        model=node.model,
    )
