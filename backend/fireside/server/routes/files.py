"""Files in and out: attachments, imports and exports."""

from typing import IO, Annotated

from msgspec import Meta

from fireside.chat.commands import Command
from fireside.chat.documents.reading import document_text
from fireside.chat.records import MAX_NAME, Attachment, Draft, Id
from fireside.chat.transfer import folders
from fireside.chat.transfer.exporting import Download, Format, export
from fireside.chat.transfer.importers import format_names
from fireside.chat.transfer.importing import Report, import_file
from fireside.host_memory import return_freed_memory
from fireside.picture import is_picture, read_picture
from fireside.server.calls import person, services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("files", "/api")


class Named(Command, frozen=True):
    name: Annotated[str, Meta(max_length=1024)] = "file"


class Attached(Named, frozen=True):
    conversation: Id | None = None  # a temporary chat, which then holds the file


class Folder(Named, frozen=True):
    paths: list[str] = []


class ExportQuery(Command, frozen=True):
    format: Format = "json"
    conversation: Id | None = None


@routes.on("POST /attachments", Who.PERSON)
def read_attachment(query: Attached, body: bytes) -> Attachment:
    name = query.name[:MAX_NAME]
    if is_picture(body):
        return services().conversations.add_picture(person(), name, read_picture(body, name))
    text = document_text(name, body)
    whole = Attachment(name, text, services().conversations.count_tokens(person(), Draft(text)))
    return services().retriever.fit(person(), [whole], services().models.peek(person()))[0]


@routes.on("POST /import", Who.UNMANAGED)
def upload(query: Named, body: IO[bytes]) -> Report:
    report = import_file(services().database, person(), query.name, body)
    return_freed_memory()
    services().indexer.wake()
    services().notifier.people_changed(person())
    return report


@routes.on("POST /import/selection", Who.UNMANAGED)
def select_files(body: Folder) -> list[str]:
    """Asked before a folder is sent, so that the rest never leaves the person's computer."""
    return folders.select(body.name, body.paths)


@routes.on("GET /import/formats", Who.UNMANAGED)
def list_formats() -> list[str]:
    return format_names()


@routes.on("GET /export", Who.PERSON)
def download(query: ExportQuery) -> Download:
    return export(services().database, person(), query.format, query.conversation)
