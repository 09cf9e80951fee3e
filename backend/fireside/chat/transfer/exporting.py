"""Writes conversations as JSON, which loses nothing, or their shown branch as Markdown, a story or for SillyTavern."""

import base64
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Literal, NamedTuple, get_args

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
from fireside.chat.store.transaction import Transaction
from fireside.chat.transfer import archive, epub, pictures, projects, sillytavern_chat, story
from fireside.chat.transfer.archive import Archived, ArchivedMessage
from fireside.chat.transfer.files import MAX_BYTES
from fireside.errors import OptionError
from fireside.picture import media_type

Format = Literal["json", "markdown", "sillytavern", "story", "epub"]
ItemFormat = Literal["json", "png", "charx"]

_SPEAKERS = {"user": "User", "assistant": "Assistant", "system": "System", "tool": "Tool"}


class File(NamedTuple):
    name: str
    media_type: str
    data: bytes


def export(db: Transaction, person: str, format: Format, conversation: str | None) -> File:
    """One conversation, or all of the person's. Only JSON takes the trash along."""
    listed = conversations.listed(db, person, trashed=False)
    if format == "json":
        listed += conversations.listed(db, person, trashed=True)
    ids = [conversation] if conversation else [listing.id for listing in listed]
    taken = (pictures.with_bytes(db, archive.load(db, person, id)) for id in ids)
    stem = _file_stem(conversations.get(db, person, conversation).title) if conversation else "fireside"
    if format == "json":
        encoded = [msgspec.Raw(msgspec.json.encode(each)) for each in taken]
        own = {"presets": []} if conversation else _personal(db, person)
        return _own_file(stem, encoded, **own, **_library(db, person, conversation))
    if is_story := format in ("story", "epub"):
        files = [_story(db, person, each, format) for each in taken if conversation or (each.scene and each.scene.cast)]
    else:
        write = _markdown if format == "markdown" else partial(_sillytavern, db, person)
        files = [write(each) for each in taken if conversation or each.kind == "chat" or format == "markdown"]
    if not files:
        raise NotFoundError(f"There are no {'scenes' if is_story else 'conversations'} to export.")
    return files[0] if len(files) == 1 else File(f"{stem}.zip", "application/zip", _zipped(files))


def export_item(db: Transaction, person: str, kind: ItemKind, id: str, format: ItemFormat) -> File:
    """A card or lorebook in the form that it came in, and a card with its lorebooks."""
    return _item_file(_with_lore(db, person, kind, id), format)


def export_items(db: Transaction, person: str, kind: ItemKind, ids: list[str]) -> File:
    """A ZIP, with each in the plainest form that holds all of it."""
    files, size = [], 0
    for record in (_with_lore(db, person, kind, id) for id in ids):
        is_pictured = kind == "character" and record.picture
        files.append(_item_file(record, "charx" if record.assets else "png" if is_pictured else "json"))
        if (size := size + len(files[-1].data)) > MAX_BYTES:
            raise TooLargeError(f"Those come to more than the {MAX_BYTES >> 20} MB that can be imported. Choose fewer.")
    return File(f"{kind}s.zip", "application/zip", _zipped(files))


def _with_lore(db: Transaction, person: str, kind: ItemKind, id: str) -> Record:
    return library.with_attached_lore(db, rows.take(db, rows.usable(db, person, kind, id).id))


def _item_file(record: Record, format: ItemFormat) -> File:
    kind, stem = record.kind, _file_stem(record.name)
    if format == "json" and kind in ("persona", "background"):  # it has no such form, and would pass for a card
        return _own_file(stem, [], **{f"{kind}s": [record]})
    if format == "json":
        return File(f"{stem}.json", "application/json", library.as_json(record))
    if kind != "character":
        raise OptionError(f"Only a character can be a {format.upper()}. Export a {kind} as JSON.")
    if format == "png":
        return File(f"{stem}.png", "image/png", library.as_png(record))
    return File(f"{stem}.charx", "application/zip", card_assets.as_charx(record))


def _own_file(stem: str, conversations: list[msgspec.Raw], **others: object) -> File:
    document = {"format": archive.FORMAT, "version": archive.VERSION, "conversations": conversations, **others}
    return File(f"{stem}.json", "application/json", msgspec.json.Encoder().encode_lines([document]))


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


def _library(db: Transaction, person: str, conversation: str | None) -> dict[str, list[Record]]:
    """What one conversation uses, or all of the person's with what their scenes use of the house library."""
    wanted = None
    if conversation:
        used = conversations.get(db, person, conversation)
        scene = used.scene or Scene()
        brought = (book for id in scene.characters if (stored := rows.find(db, id)) for book in stored.lorebooks)
        background = scene.background and library.own_id(db, person, "background", scene.background)
        wanted = {used.persona, background, *scene.characters, *scene.lorebooks, *brought}
    starred = catalogue.favourites(db, person)
    return {
        f"{kind}s": [
            replace(rows.take(db, id), favourite=id in starred)
            for id in rows.exported(db, person, kind)
            if not wanted or id in wanted
        ]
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
    path = conversation.path()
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
        line |= {"mes": _text(message), **_swipe_info(message)}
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
    return " ".join(re.sub(r"[^\w ,'()-]", " ", title).split())[:60].strip() or "Untitled"


def _zipped(files: list[File]) -> bytes:
    buffer = io.BytesIO()
    uses: dict[str, int] = defaultdict(int)
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as bundle:
        for file in files:
            uses[file.name.casefold()] += 1
            use = uses[file.name.casefold()]
            name = file.name if use == 1 else file.name.replace(".", f" [{use}].")
            is_packed = file.media_type.endswith(("png", "zip"))
            bundle.writestr(name, file.data, zipfile.ZIP_STORED if is_packed else None)
    return buffer.getvalue()
