"""What importers share: the base class, and a way to build a sound tree from whatever a file links."""

import time
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, TypeVar

import msgspec

from fireside.chat.ids import stable_id
from fireside.chat.presets import Defaults
from fireside.chat.prompt.message_text import paragraphs
from fireside.chat.records import Attachment, Preset, QuickReply, Role, Scene, Script, Settings
from fireside.chat.roleplay.fields import Document, one_line
from fireside.chat.roleplay.library import ValidRecord
from fireside.chat.store.collections import MAX_DOCUMENTS
from fireside.chat.store.profiles import Profile
from fireside.chat.transfer.archive import LATEST_TIME, Archived, ArchivedMessage
from fireside.chat.transfer.decoding import without_nulls
from fireside.chat.transfer.linking import Links
from fireside.chat.transfer.projects import ArchivedProject
from fireside.chat.transfer.spool import Spool
from fireside.engine_api.settings import Sampling
from fireside.invalid_value import explain

T = TypeVar("T")
Timestamp = str | float | None

TOOL_CALLS, MEDIA, FILES = "Tool calls and their results", "Pictures and other media", "Attached files"
NO_TIME_ZONE = "The time zone, which the file does not give, so its dates are read as local time"

_ROLES: dict[str, Role] = {
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "model": "assistant",
    "system": "system",
}


@dataclass
class ParsedFile:
    """All that a file holds, checked and ready to be stored."""

    formats: list[str] = field(default_factory=list)
    conversations: list[Archived] | Spool[Archived] = field(default_factory=list)
    presets: list[Preset] = field(default_factory=list)
    profile: Profile | None = None
    projects: dict[str, ArchivedProject] = field(default_factory=dict)  # by id
    scripts: list[Script] = field(default_factory=list)
    quick_replies: list[QuickReply] = field(default_factory=list)
    default_presets: Defaults = field(default_factory=Defaults)
    library: list[ValidRecord] | Spool[ValidRecord] = field(default_factory=list)
    links: dict[str, Links] = field(default_factory=dict)  # for conversations that know the library only by name
    skipped: Counter[str] = field(default_factory=Counter)

    def skip(self, what: str, count: int = 1) -> None:
        if count:
            self.skipped[what] += count


@dataclass(frozen=True)
class Node:
    """A message as its file links it. One with no role is left out, and the next reply below it takes its reasoning."""

    id: str
    parent: str | None
    role: Role | None = None
    content: str = ""
    name: str | None = None
    created: float | None = None
    model: str | None = None
    reasoning: str | None = None
    hidden: bool = False
    unfinished: bool = False
    attachments: tuple[Attachment, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)


class Importer(ABC):
    """Reads one file. Its items are JSON objects: the file's one object, those of its array, or its lines."""

    name: ClassVar[str]
    list_key: ClassVar[str] = ""  # where a file's object may list its items
    long_lists: ClassVar[tuple[str, ...]] = ()  # other keys of that object. In a large file all these hold spools

    def __init__(self, parsed: ParsedFile, title: str, folders: Sequence[str] = ()) -> None:
        """`title` is the file's name without its suffix, and `folders` are those that hold it in a ZIP."""
        self.parsed, self.title, self.folders, self.skip = parsed, title, folders, parsed.skip
        parsed.formats += [self.name] * (self.name not in parsed.formats)

    @staticmethod
    @abstractmethod
    def recognizes(item: Document, /) -> bool:
        """Whether only this format has such an item. A subclass is asked before the importer that it extends."""

    @abstractmethod
    def read_item(self, item: Any) -> None:
        """Raises ValidationError, as `convert` does, for one that cannot be read."""

    @classmethod
    def unwrap(cls, objects: Iterable[Document]) -> Iterator[Any]:
        for each in objects:
            yield from each[cls.list_key] if isinstance(each.get(cls.list_key), list | Spool) else [each]

    def read(self, objects: Iterable[Document]) -> None:
        """One unreadable item does not cost the rest, but a file with none that can be read is an error."""
        number, problems = 0, []
        for number, item in enumerate(self.unwrap(objects), start=1):
            try:
                self.read_item(convert(item, Document))
            except msgspec.ValidationError as error:
                problems.append(f"item {number}: {explain(error)}")
        if problems and len(problems) == number:
            raise msgspec.ValidationError(problems[0])
        for problem in problems:
            self.skip(f"Unreadable {problem}")

    def role(self, name: str) -> Role | None:
        if not (role := _ROLES.get(name := unicodedata.normalize("NFKC", name).strip(". ").lower())):
            self.skip(f"Messages from {name[:40]!r}")
        return role

    @staticmethod
    def in_child_order(entries: Mapping[str, Any]) -> list[str]:
        """The ids, with siblings as their parent's `children` lists them."""
        rank = {child: index for entry in entries.values() for index, child in enumerate(entry.children or [])}
        return sorted(entries, key=lambda id: rank.get(id, 0))

    def time(self, stamp: Timestamp) -> float | None:
        """Seconds, from a Unix time in any unit or from ISO 8601. One with no zone is local time."""
        if not stamp:
            return None
        with suppress(ValueError, OverflowError, OSError):
            text = str(stamp).strip()
            date = datetime.fromisoformat(text) if "-" in text[1:] else None
            if date and not date.tzinfo:
                self.parsed.skipped[NO_TIME_ZONE] = 1
            seconds = date.timestamp() if date else float(text)
            while LATEST_TIME < seconds < 1e30:
                seconds /= 1000
            if 0 < seconds <= LATEST_TIME:
                return seconds
        self.skip("Dates that could not be read")
        return None

    def settings(self, system_prompt: str | None, sampling: Mapping[str, Any] = {}, **others: Any) -> Settings:
        """`sampling` has the names of `Sampling`. What is None in it is not set."""
        usable = self.usable_sampling(without_nulls(sampling))
        if usable.get("top_p") == 0:  # their way to turn it off
            usable["top_p"] = 1.0
        return convert({"system_prompt": system_prompt or "", "sampling": usable, **others}, Settings)

    def usable_sampling(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that `Sampling` accepts, since one that it does not would fail every reply."""
        usable = {}
        for name, value in values.items():
            try:
                usable[name] = msgspec.structs.asdict(convert({name: value}, Sampling))[name]
            except (msgspec.ValidationError, KeyError):
                self.skip(f"The setting {name}, whose value cannot be used")
        return msgspec.to_builtins(usable, str_keys=True)  # type: ignore[no-any-return]

    def project(self, identity: object, name: str | None, chat_title: str | None = None) -> str | None:
        """The `project` of a conversation in that folder, if any. A nameless folder is named after its first."""
        if not identity:
            return None
        id = stable_id(self.name, identity)
        name = one_line(name or "") or one_line(f"{self.name}: {chat_title or 'Untitled'}")
        return self.parsed.projects.setdefault(id, ArchivedProject(id, name)).id

    def add_project(self, project: ArchivedProject) -> None:
        """One that comes again, as in two exports, gains what it lacks, as it would from a second import."""
        first = self.parsed.projects.get(project.id, project)
        if first == ArchivedProject(first.id, first.name):  # so far only named by a conversation
            first = project
        instructions = first.instructions or project.instructions
        self.skip(f"Other instructions for the project {first.name}", project.instructions not in ("", instructions))
        documents = tuple(dict.fromkeys((*first.documents, *project.documents)))
        self.skip(f"A project's documents after its first {MAX_DOCUMENTS}", len(documents[MAX_DOCUMENTS:]))
        self.parsed.projects[first.id] = msgspec.structs.replace(
            first, instructions=instructions, documents=documents[:MAX_DOCUMENTS]
        )

    def add_conversation(
        self,
        identity: Sequence[object],
        title: str | None,
        nodes: Iterable[Node],
        leaf: str | None = None,
        *,
        created: Timestamp = None,
        updated: Timestamp = None,
        scene: Scene | None = None,
        **fields: Any,
    ) -> Archived:
        """`identity` tells it from the program's other conversations, so that a second import does not double it.

        Nodes come in any order. Siblings keep theirs, and a node whose parent is missing is a root.
        """
        listed = list(nodes)
        by_id = {node.id: node for node in listed}
        self.skip("Messages whose id another has too", len(listed) - len(by_id))
        children = defaultdict(list)
        for node in by_id.values():
            children[node.parent if node.parent in by_id else None].append(node)
        began = self.time(created) or min(
            (node.created for node in by_id.values() if node.created), default=time.time()
        )
        kept: list[ArchivedMessage] = []
        nearest: dict[str | None, ArchivedMessage | None] = {}  # for each node, itself or its closest kept ancestor
        pending = [(node, "") for node in reversed(children[None])]
        while pending:
            node, reasoning = pending.pop()
            above = nearest[node.id] = nearest.get(node.parent)
            reasoning = paragraphs(reasoning, node.reasoning)
            if node.role:
                kept.append(_message(node, node.role, reasoning, above, began))
                nearest[node.id], reasoning = kept[-1], ""
            pending += [(child, reasoning) for child in reversed(children[node.id])]
        missing = {node.parent for node in children[None]}  # one of them is how the file marks a first message
        self.skip("Links to earlier messages that the file lacks", max(len(missing) - 1, 0))
        self.skip("Messages that are their own ancestors", len(by_id) - len(nearest))
        shown = nearest.get(leaf) or max(reversed(kept), key=lambda message: message.created, default=None)
        archived = Archived(
            id=stable_id([self.name, *identity]),
            title=one_line(title or ""),
            created=began,
            updated=self.time(updated) or max((message.created for message in kept), default=began),
            leaf=shown.id if shown else None,
            messages=tuple(kept),
            scene=scene and msgspec.structs.replace(scene, began=began),
            **fields,
        )
        self.parsed.conversations.append(self.completed(archived))
        return archived

    def completed(self, archived: Archived) -> Archived:
        """For what is known only once its tree is built."""
        return archived


def convert(value: Any, shape: type[T]) -> T:
    """`value` as `shape`, with numbers and switches also accepted in quotes."""
    return msgspec.convert(value, shape, strict=False, str_keys=True)


def pick(source: Mapping[str, Any], *same: str, **renamed: str) -> dict[str, Any]:
    """Values of `source` under our names. Each of `renamed` is our name for one of theirs."""
    return {name: source.get(name) for name in same} | {ours: source.get(theirs) for ours, theirs in renamed.items()}


def _message(node: Node, role: Role, reasoning: str, above: ArchivedMessage | None, began: float) -> ArchivedMessage:
    return ArchivedMessage(
        id=stable_id(node.id),
        parent=above.id if above else None,
        role=role,
        name=one_line(node.name or "") or None,
        content=node.content,
        reasoning=reasoning.strip() if role == "assistant" else "",
        created=node.created or (above.created if above else began),
        hidden=node.hidden,
        status="interrupted" if node.unfinished else "done",
        model=node.model or None,
        attachments=node.attachments,
        variables=dict(node.variables),
    )
