"""Conversations as wholes: making, changing, forking and deleting them, and their drafts."""

import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec import UNSET
from msgspec.structs import replace

from fireside.chat import presets
from fireside.chat.commands import BulkChange, ConversationChange, Fork, NewConversation, require_unchanged
from fireside.chat.conversations.forking import make_fork
from fireside.chat.errors import ConflictError, StorageError
from fireside.chat.generation.context import ChatContext
from fireside.chat.generation.prefetch import Prefetcher
from fireside.chat.generation.replies import Replies
from fireside.chat.memory.panel import set_summary
from fireside.chat.prompt.builder import History
from fireside.chat.prompt.message_text import with_attachments
from fireside.chat.prompt.notepad import notepad_prompt
from fireside.chat.records import Attachment, Conversation, Draft, Settings, as_witness
from fireside.chat.roleplay import prompt_view, scenes, starter
from fireside.chat.roleplay.prompt_view import ExactPrompt, next_prompt, past_prompt
from fireside.chat.settings import checked
from fireside.chat.store import bulk, conversations, messages, pictures, projects, trash, tree, uploads, witnesses
from fireside.chat.store.library import last_persona
from fireside.chat.store.transaction import Transaction
from fireside.picture import Picture

EXACT_COUNT_CHARACTERS = 200_000
_NOT_IN_THE_PROMPT = "title", "pinned", "trashed", "archived", "answers"


class ConversationService:
    def __init__(self, context: ChatContext, replies: Replies, prefetcher: Prefetcher) -> None:
        self._context = context
        self._database, self._models = context.database, context.models
        self._replies = replies
        self._prefetcher = prefetcher

    def create(self, person: str, new: NewConversation) -> Conversation:
        with self._database.write() as db:
            return _created(db, person, new)

    def create_starter(self, person: str, id: str) -> Conversation:
        with self._database.write() as db:
            return _created(db, person, starter.prepare(db, person, id))

    def change(self, person: str, id: str, change: ConversationChange) -> Conversation:
        if change.trashed:
            self._replies.stop(id)
        with self._database.write() as db:
            if change.base:
                require_unchanged(conversations.get(db, person, id), change.base)
            if change.title is not None:
                conversations.change(db, id, title=change.title.strip())
            if change.pinned is not None:
                conversations.change_member(db, person, id, pinned=change.pinned)
            _put_away(db, person, [id], change)
            if change.settings is not None:
                conversations.change(db, id, settings=checked(change.settings))
            if change.summary is not None:
                set_summary(db, id, (as_witness(person),), change.summary)
            if change.persona is not UNSET:
                scenes.set_persona(db, person, id, change.persona)
            if change.scene is not UNSET:
                if change.settings is None:
                    presets.follow_cast(db, person, conversations.state(db, id), change.scene)
                scenes.set_scene(db, person, id, change.scene)
            if change.answers is not None:
                conversations.change(db, id, answers=change.answers)
            if change.away is not None:
                witnesses.set_away(db, id, change.away)
            if change.catch_up:
                witnesses.catch_up(db, id, change.catch_up)
            if change.select is not None:
                tree.select(db, id, messages.get(db, id, change.select).id)
            changed = conversations.get(db, person, id)
        if change.project is not UNSET:
            self.purge_cache()
        if replace(change, **dict.fromkeys(_NOT_IN_THE_PROMPT)) != ConversationChange():
            self._prefetcher.prepare(person, id)
        return changed

    def change_many(self, person: str, change: BulkChange) -> None:
        """All or none. The caller has checked that the person may."""
        for id in change.ids if change.trashed else ():
            self._replies.stop(id)
        with self._database.write() as db:
            _put_away(db, person, change.ids, change)
        self.purge_cache()

    def fork(self, person: str, id: str, fork: Fork) -> Conversation:
        make_fork(self._database, person, id, fork)
        with self._database.read() as db:
            forked = conversations.get(db, person, fork.id)
        if fork.new_scene:
            self._prefetcher.prepare(person, fork.id)
        return forked

    def delete(self, id: str) -> None:
        """For good."""
        self._replies.stop(id)
        bulk.delete(self._database, id)

    def empty_trash(self, person: str) -> None:
        for id in bulk.delete_owned(self._database, person, only_trashed=True):
            self._replies.stop(id)
        with self._database.write() as db:
            trash.erase_messages(db, person)

    def stop_replies_of(self, person: str) -> None:
        """Those that they asked for, and those in their conversations."""
        for reply in self._replies.open_in():
            with self._database.read() as db:
                owner = conversations.owner_of(db, reply.conversation)
            if person in (reply.person, owner):
                self._replies.stop(reply.conversation, reply.id)

    def delete_unused_uploads(self) -> None:
        with self._database.read() as db:
            is_due = uploads.has_unused(db)
        if is_due:
            with suppress(StorageError), self._database.write() as db:  # or they go next time
                uploads.delete_unused(db)

    def purge_cache(self) -> None:
        """Delete the cached pages of what is gone for good. That would end an open reply, so those wait for its end."""
        with suppress(StorageError), self._database.read() as db:
            owners = [each for each in conversations.forgotten(db) if not self._replies.open_in(each)]
            self._models.forget(owners)

    def save_draft(self, person: str, id: str, draft: Draft, base: str | None) -> None:
        with self._database.write() as db:
            conversations.check_draft_version(db, person, id, base)
            uploads.claim(db, person, draft.attachments)
            if conversations.state(db, id).kind == "notepad" and draft != conversations.draft(db, person, id):
                if messages.being_written(db, id):  # its next save would overwrite this one
                    raise ConflictError("The model is writing in this notepad. Stop it, or wait until it has ended.")
                conversations.change(db, id, updated=time.time())
            conversations.save_draft(db, person, id, draft)
        self._prefetcher.prepare(person, id)

    def add_picture(self, person: str, name: str, picture: Picture) -> Attachment:
        with self._database.write() as db:
            attachment = Attachment(name, "", picture=pictures.add(db, person, picture))
        return replace(attachment, tokens=self.count_tokens(person, Draft("", (attachment,))) or None)

    def count_tokens(self, person: str, draft: Draft, conversation: str | None = None) -> int | None:
        """None with no model. For a very long text it is scaled up from the beginning."""
        model = self._models.of(self._context.state(conversation)) if conversation else self._models.peek(person)
        if not model:
            return None
        text = with_attachments(draft.content, draft.attachments)
        sample = text[:EXACT_COUNT_CHARACTERS]
        tokens = len(model.tokenizer.encode(sample, add_bos=False, control=False)) * len(text) // max(len(sample), 1)
        if vision := model.info.vision:
            shown = (each.picture for each in draft.attachments if each.picture)
            tokens += sum(vision.count_tokens(each.width, each.height) for each in shown)
        return tokens

    def exact_prompt(self, person: str, id: str, speaker: str | None, reply: str | None) -> ExactPrompt:
        model = self._models.of(self._context.state(id))
        if not model:
            raise ConflictError("The prompt depends on the model, and none is ready.")
        with self._database.read() as db:
            view = prompt_view.view_for(db, person, id, speaker, reply)
        history = History.load(self._database, model, id, reply, view)
        if history.state.kind == "notepad":
            with self._database.read() as db:
                document = conversations.draft(db, person, id).content
            tokens = notepad_prompt(model, history.state.settings, document)
            return ExactPrompt(model.tokenizer.decode(tokens), len(tokens))
        if reply:
            with self._database.read() as db:
                stored = messages.get(db, id, reply)
            shown = past_prompt(self._context, history, person, stored)
        else:
            shown = next_prompt(
                self._context.prompt_builder(self._database, history, person), speaker, self._context.recaller
            )
            if not speaker and shown.speaker not in (None, view[0]):  # who is likely to speak was not known till now
                return self.exact_prompt(person, id, shown.speaker, None)
        with self._database.read() as db:
            return prompt_view.with_omissions(db, shown, history, stored.parent if reply else history.state.leaf)


def _created(db: Transaction, person: str, new: NewConversation) -> Conversation:
    default = presets.starting_settings(db, person, new.scene) if new.kind == "chat" else Settings()
    if new.project and (own := projects.get(db, person, new.project).settings) != Settings():
        default = own
    if conversations.create(db, person, new.id, new.kind, new.title.strip(), checked(new.settings or default)):
        if new.project:
            projects.file(db, person, [new.id], new.project)
        persona = (last_persona(db, person) if new.scene else None) if new.persona is UNSET else new.persona
        scenes.set_persona(db, person, new.id, persona)
        scenes.set_scene(db, person, new.id, new.scene)
    return conversations.get(db, person, new.id)


def _put_away(db: Transaction, person: str, ids: Sequence[str], change: ConversationChange | BulkChange) -> None:
    if change.project is not UNSET:
        projects.file(db, person, ids, change.project)
    for id in ids:
        if change.archived is not None:
            conversations.change_member(db, person, id, archived=change.archived)
        if change.trashed is not None:
            conversations.change(db, id, trashed=change.trashed)
