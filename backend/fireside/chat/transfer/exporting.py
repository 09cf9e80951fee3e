"""Writes conversations as JSON, which loses nothing, or their shown branch as Markdown, a story or for SillyTavern."""

import base64
import unicodedata
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice
from typing import Literal, NamedTuple, TypeVar, get_args

import msgspec
from msgspec.structs import replace

from fireside.chat import presets
from fireside.chat.errors import NotFoundError, TooLargeError
from fireside.chat.library_items import ItemKind, Record
from fireside.chat.prompt.message_text import result_text, with_attachments
from fireside.chat.records import Attachment, Scene
from fireside.chat.roleplay import card_assets, library
from fireside.chat.store import catalogue, conversations, preferences, profiles, quick_replies, scripts
from fireside.chat.store import library as rows
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction
from fireside.chat.transfer import archive, epub, pictures, projects, sillytavern_chat, story
from fireside.chat.transfer.archive import Archived, ArchivedMessage
from fireside.errors import OptionError
from fireside.picture import media_type

Format = Literal["json", "markdown", "sillytavern", "story", "epub"]
ItemFormat = Literal["json", "png", "charx"]

MAX_ITEMS_BYTES = 512 * 2**20  # of chosen cards, which the page holds in memory

T = TypeVar("T")

_SPEAKERS = {"user": "User", "assistant": "Assistant", "system": "System", "tool": "Tool"}


class File(NamedTuple):
    name: str
    media_type: str
    data: bytes


class Download(NamedTuple):
    """A file that is made while it is sent. No transaction is open between its pieces, however slow the reader is."""

    name: str
    media_type: str
    pieces: Iterator[bytes]


def export(database: Database, person: str, format: Format, conversation: str | None) -> Download:
    """One conversation, or all of the person's. Only JSON takes the trash along."""
    with database.read() as db:
        if conversation:
            ids, stem = [conversation], _file_stem(conversations.get(db, person, conversation).title)
        else:
            ids, stem = conversations.listed_ids(db, person, with_trash=format == "json"), "fireside"
        if format == "json":
            lists: dict[str, Iterable[object]] = {
                "conversations": _each(database, ids, partial(_archived, person=person))
            }
            record = partial(_record, person=person, starred=catalogue.favourites(db, person))
            for kind, items in _library(db, person, conversation).items():
                lists[f"{kind}s"] = _each(database, items, partial(record, kind=kind))
            return _own_file(stem, lists, {"presets": []} if conversation else _personal(db, person))
    files = _each(database, ids, partial(_written, person=person, format=format, is_asked_for=bool(conversation)))
    match list(islice(files, 2)):
        case []:
            raise NotFoundError(
                f"There are no {'scenes' if format in ('story', 'epub') else 'conversations'} to export."
            )
        case [only]:
            return Download(only.name, only.media_type, iter([only.data]))
        case first:
            return Download(f"{stem}.zip", "application/zip", _zipped(chain(first, files)))


def _each(database: Database, ids: list[str], take: Callable[[Transaction, str], T | None]) -> Iterator[T]:
    """`take` gives None for one that has gone meanwhile."""
    for id in ids:
        with database.read() as db:
            taken = take(db, id)
        if taken is not None:
            yield taken


def _archived(db: Transaction, id: str, person: str) -> Archived | None:
    return pictures.with_bytes(db, archive.load(db, person, id)) if conversations.listings(db, person, [id]) else None


def _record(db: Transaction, id: str, person: str, kind: ItemKind, starred: Container[str]) -> Record | None:
    return replace(rows.take(db, id), favourite=id in starred) if rows.is_usable(db, person, kind, id) else None


def _written(db: Transaction, id: str, person: str, format: Format, is_asked_for: bool) -> File | None:
    """Unless it is asked for by name, one that the format does not suit is left out."""
    if not (archived := _archived(db, id, person)):
        return None
    if format == "markdown":
        return _markdown(archived)
    if format == "sillytavern":
        return _sillytavern(db, person, archived) if is_asked_for or archived.kind == "chat" else None
    return _story(db, person, archived, format) if is_asked_for or (archived.scene and archived.scene.cast) else None


def export_item(db: Transaction, person: str, kind: ItemKind, id: str, format: ItemFormat) -> File:
    """A card or lorebook in the form that it came in, and a card with its lorebooks."""
    return _item_file(_with_lore(db, person, kind, id), format)


def export_items(db: Transaction, person: str, kind: ItemKind, ids: list[str]) -> File:
    """A ZIP, with each in the plainest form that holds all of it."""
    files, size = [], 0
    for record in (_with_lore(db, person, kind, id) for id in ids):
        is_pictured = kind == "character" and record.picture
        files.append(_item_file(record, "charx" if record.assets else "png" if is_pictured else "json"))
        if (size := size + len(files[-1].data)) > MAX_ITEMS_BYTES:
            raise TooLargeError(f"Those come to more than {MAX_ITEMS_BYTES >> 20} MB. Choose fewer.")
    return File(f"{kind}s.zip", "application/zip", b"".join(_zipped(files)))


def _with_lore(db: Transaction, person: str, kind: ItemKind, id: str) -> Record:
    return library.with_attached_lore(db, rows.take(db, rows.usable(db, person, kind, id).id))


def _item_file(record: Record, format: ItemFormat) -> File:
    kind, stem = record.kind, _file_stem(record.name)
    if format == "json" and kind in ("persona", "background"):  # it has no such form, and would pass for a card
        name, media_type, pieces = _own_file(stem, {"conversations": [], f"{kind}s": [record]}, {})
        return File(name, media_type, b"".join(pieces))
    if format == "json":
        return File(f"{stem}.json", "application/json", library.as_json(record))
    if kind != "character":
        raise OptionError(f"Only a character can be a {format.upper()}. Export a {kind} as JSON.")
    if format == "png":
        return File(f"{stem}.png", "image/png", library.as_png(record))
    return File(f"{stem}.charx", "application/zip", card_assets.as_charx(record))


def _own_file(stem: str, lists: Mapping[str, Iterable[object]], others: Mapping[str, object]) -> Download:
    def pieces() -> Iterator[bytes]:
        yield msgspec.json.encode({"format": archive.FORMAT, "version": archive.VERSION, **others}).removesuffix(b"}")
        for key, items in lists.items():
            yield f',"{key}":['.encode()
            for number, item in enumerate(items):
                yield b"," * bool(number) + msgspec.json.encode(item)
            yield b"]"
        yield b"}\n"

    return Download(f"{stem}.json", "application/json", pieces())


def _personal(db: Transaction, person: str) -> dict[str, object]:
    """What belongs to no conversation."""
    return {
        "presets": preferences.presets(db, person),
        "default_presets": presets.defaults(db, person),
        "quick_replies": quick_replies.listed(db, person),
        "projects": projects.load_all(db, person),
        "profile": profiles.get(db, person),
        "scripts": scripts.of_person(db, person),
    }


def _library(db: Transaction, person: str, conversation: str | None) -> dict[ItemKind, list[str]]:
    """The ids of what one conversation uses, or all of the person's with what their scenes use of the house library."""
    wanted = None
    if conversation:
        used = conversations.get(db, person, conversation)
        scene = used.scene or Scene()
        brought = (book for id in scene.characters if (stored := rows.find(db, id)) for book in stored.lorebooks)
        background = scene.background and library.own_id(db, person, "background", scene.background)
        wanted = {used.persona, background, *scene.characters, *scene.lorebooks, *brought}
    return {
        kind: [id for id in rows.exported(db, person, kind) if not wanted or id in wanted]
        for kind in get_args(ItemKind)
    }


def _story(db: Transaction, person: str, conversation: Archived, format: Format) -> File:
    if conversation.kind != "chat":
        raise OptionError("A notepad has no turns to make a story of. Export it as Markdown.")
    told, stem = story.load(db, person, conversation), _file_stem(conversation.title)
    if format == "epub":
        return File(f"{stem}.epub", epub.MEDIA_TYPE, epub.as_epub(told))
    return File(f"{stem}.md", "text/markdown", story.as_markdown(told))


def _markdown(conversation: Archived) -> File:
    blocks = [f"# {' '.join(conversation.title.split()) or 'Untitled'}"]
    if conversation.kind == "notepad":
        blocks.append(conversation.draft.content)
    else:
        if conversation.settings.system_prompt:
            blocks += ["## System", conversation.settings.system_prompt]
        for message in conversation.path():
            reasoning = ["<details><summary>Reasoning</summary>", message.reasoning, "</details>"]
            blocks += [
                f"## {' '.join(_speaker(message).split())}",
                *reasoning * bool(message.reasoning),
                *_markdown_pictures(conversation, message),
                _text(message),
            ]
    return File(f"{_file_stem(conversation.title)}.md", "text/markdown", ("\n\n".join(blocks) + "\n").encode())


def _markdown_pictures(conversation: Archived, message: ArchivedMessage) -> Iterator[str]:
    for attachment in message.attachments:
        if attachment.picture and (data := conversation.pictures.get(attachment.picture.id)):
            yield f"![{_file_stem(attachment.name)}](data:{media_type(data)};base64,{base64.b64encode(data).decode()})"


def _sillytavern(db: Transaction, person: str, conversation: Archived) -> File:
    """Swipes share one name there, so another speaker's are left out."""
    conversation = sillytavern_chat.as_stored_there(db, person, conversation)
    path, avatars = conversation.path(), sillytavern_chat.avatars(db, conversation)
    names = {message.role: _speaker(message) for message in reversed(path)}
    alternatives = defaultdict(list)
    for message in conversation.messages:
        if not message.deleted:
            alternatives[message.parent, message.role, message.name].append(message)
    lines: list[dict[str, object]] = [
        {
            "user_name": names.get("user", "User"),
            "character_name": names.get("assistant", "Assistant"),
            "create_date": _iso_date(conversation.created),
            "chat_metadata": sillytavern_chat.metadata(db, conversation),
        }
    ]
    for message in path:
        swipes = alternatives[message.parent, message.role, message.name]
        is_system = message.hidden or message.role == "tool"
        line = {"name": _speaker(message), "is_user": message.role == "user", "is_system": is_system}
        line |= {"mes": _text(message), **_swipe_info(message), **avatars.get(message.speaker, {})}
        if len(swipes) > 1:
            line |= {"swipe_id": swipes.index(message), "swipes": [_text(swipe) for swipe in swipes]}
            line |= {"swipe_info": [_swipe_info(swipe) for swipe in swipes]}
        lines.append(line)
    data = msgspec.json.Encoder().encode_lines(lines)
    return File(f"{_file_stem(conversation.title)}.jsonl", "application/jsonl", data)


def _swipe_info(message: ArchivedMessage) -> dict[str, object]:
    extra = {"model": message.model, "type": "narrator" if message.role == "system" else None}
    extra["reasoning"] = message.reasoning
    return {"send_date": _iso_date(message.created), "extra": {key: value for key, value in extra.items() if value}}


def _speaker(message: ArchivedMessage) -> str:
    return message.name or _SPEAKERS[message.role]


def _text(message: ArchivedMessage) -> str:
    if call := message.call:  # fenced, since a tool's output is not to be trusted as Markdown
        arguments = Attachment(f"{call.function} was given", msgspec.json.encode(call.arguments).decode())
        return with_attachments(
            "", [arguments, Attachment("Result", result_text(message.status, message.content, message.error))]
        )
    notes = [f"[Picture: {each.name}]" for each in message.attachments if each.picture]
    return "\n".join([*notes, with_attachments(message.content, message.attachments)])


def _iso_date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _file_stem(title: str) -> str:
    """A name that is one harmless path component on every system."""
    kept = ""
    for each in title:
        is_mark = unicodedata.category(each).startswith("M") and kept[-1:].strip()  # such as a vowel of Hindi or Thai
        kept += each if each.isalnum() or is_mark or each in "_,'()-" else " "
    return " ".join(kept.split())[:60].strip() or "Untitled"


class _Sink(list[bytes]):
    """It cannot seek, so zipfile never goes back to what it has written."""

    def write(self, data: bytes) -> int:
        self.append(bytes(data))
        return len(data)

    def flush(self) -> None: ...

    def close(self) -> None: ...


def _zipped(files: Iterable[File]) -> Iterator[bytes]:
    sink, uses = _Sink(), Counter[str]()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as bundle:
        for file in files:
            uses[file.name.casefold()] += 1
            use = uses[file.name.casefold()]
            name = file.name if use == 1 else file.name.replace(".", f" [{use}].")
            bundle.writestr(name, file.data, compresslevel=0 if file.media_type.endswith(("png", "zip")) else None)
            yield b"".join(sink)
            sink.clear()
    yield b"".join(sink)
