"""Puts a project's documents and instructions at the start of its conversations' prompts, so that they share pages."""

import dataclasses

from fireside.chat.prompt.builder import History, sources_budget
from fireside.chat.prompt.message_text import with_attachments
from fireside.chat.records import Attachment
from fireside.chat.store import collections, documents, projects
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction
from fireside.text.window import MAX_CHARACTERS_PER_TOKEN

WHOLE_SHARE = 1 / 3  # of the context. Documents that together take more are searched


def with_project(database: Database, history: History) -> History:
    """That of the conversation's owner, whoever is speaking."""
    owner = history.state.owner
    with database.read() as db:
        if history.state.kind != "chat" or not (project := projects.holding(db, owner, history.state.id)):
            return history
        names, characters = collections.drawn_on(db, project.id)
        # A document in the system message could serve as instructions.
        is_supervised = history.state.is_supervised
        whole, instructions = (
            ("", "") if is_supervised else (_whole(db, history, names, characters), project.instructions)
        )
    background = history.background._replace(documents=whole, instructions=instructions)
    if whole or not names:
        return dataclasses.replace(history, background=background)
    reserved = history.reserved + (0 if history.documents else sources_budget(history.model))
    return dataclasses.replace(history, background=background, documents=names | history.documents, reserved=reserved)


def _whole(db: Transaction, history: History, names: dict[str, str], characters: int) -> str:
    """Empty if they do not fit."""
    room = int(history.model.info.context * WHOLE_SHARE)
    if characters > room * MAX_CHARACTERS_PER_TOKEN:
        return ""
    files = [Attachment(name, "".join(each.text for each in documents.passages(db, id))) for id, name in names.items()]
    text = with_attachments("", files)
    return text if history.model.tokenizer.count(text, room) <= room else ""
