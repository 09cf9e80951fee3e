"""Adds to a conversation: messages, replies and their alternatives. Nothing that was said is overwritten."""

import threading
import time

from msgspec import UNSET
from msgspec.structs import replace

from fireside.chat.commands import MessageChange, NewMessage, NewReply
from fireside.chat.errors import ConflictError, DailyLimitError
from fireside.chat.generation import audiences, rooms, tokens
from fireside.chat.generation.calls import MAX_UNATTENDED_CALLS, Calls
from fireside.chat.generation.context import ChatContext, Round
from fireside.chat.generation.prefetch import Prefetcher
from fireside.chat.generation.replies import Replies
from fireside.chat.generation.reply import Cursor, NextSteps, Reply, ReplyTask, reply_row
from fireside.chat.ids import new_id
from fireside.chat.prompt.builder import History
from fireside.chat.prompt.message_text import with_attachments
from fireside.chat.prompt.pictures import with_pictures
from fireside.chat.records import Attachments, Audience, Draft, Message, Token
from fireside.chat.store import conversations, messages, tree, uploads, witnesses
from fireside.chat.store.conversations import State
from fireside.chat.store.transaction import Transaction
from fireside.errors import TEXT_ONLY, OptionError, PictureError
from fireside.text import messages as text_messages


class Turns:
    def __init__(self, context: ChatContext, replies: Replies, prefetcher: Prefetcher) -> None:
        self._context = context
        self._database, self._models, self._speakers = context.database, context.models, context.speakers
        self._replies = replies
        self._prefetcher = prefetcher
        self._in_order = threading.Lock()  # replies start in the order in which they were stored
        self.calls = Calls(self._database, self._start, self._in_order)

    def send(self, person: str, conversation: str, new: NewMessage) -> Message:
        state, repeated, replaced = self._look_up(person, conversation, new.id, new.replaces)
        if repeated:
            return repeated
        message = self._checked(person, state, new, replaced)
        if replaced:
            self._replies.stop(conversation)
        self._replies.stop_unchosen(conversation, state.leaf)
        with self._in_order:
            task = None
            with self._database.write() as db:
                if not messages.find(db, conversation, new.id):  # a retry may have overtaken it
                    if state.scene or new.speaker:
                        message = self._speakers.prepare_message(db, person, conversation, message, new.speaker)
                    task = self._add(db, person, state, message, replaced, new)
            if task:
                self._start(task)
        self._prefetcher.prepare(person, conversation)
        return self._stored(person, conversation, new.id)

    def reply(self, person: str, conversation: str, new: NewReply) -> Message:
        state, repeated, replaced = self._look_up(person, conversation, new.id, new.replaces)
        if repeated:
            return repeated
        if (state.kind == "notepad") != (new.before is not None):
            raise OptionError("Give the text `before` the cursor for a notepad, and only for a notepad.")
        if new.before is not None and (new.direction or new.versions > 1):
            raise OptionError("A notepad takes no `direction` and no `versions`.")
        if new.versions > 1 and (new.turns or 1) > 1:
            raise OptionError("`versions` are of one turn. Ask for them or for several `turns`.")
        self._models.require(state)
        cursor = None if new.before is None else Cursor(new.before, new.after)
        if replaced or cursor:
            self._replies.stop(conversation)
        self._replies.stop_unchosen(conversation, state.leaf)
        known_tokens, text = self._beginning(person, state, new, replaced)
        with self._database.read() as db:
            if replaced and not new.whisper:
                audience = replaced.audience
            else:
                audience = audiences.of_reply(db, person, state, new.whisper, new.speaker)
            row = replace(reply_row(new.id, text), audience=audience, direction=new.direction.strip())
            row = self._speakers.assign(db, person, state, row, new.speaker, replaced)
        if replaced and text:  # an edit that the model is to finish
            row = replace(row, hidden=replaced.hidden, sources=replaced.sources)
        if new.token and replaced:  # the tokens that can be branched from all follow the reasoning
            row = replace(row, reasoning=replaced.reasoning, reasoning_seconds=replaced.reasoning_seconds)
        if row.role == "user":  # written for a person
            row = replace(row, author=replaced.author if replaced else person)
        round = Round(new.turns or (1 if new.speaker or replaced or new.versions > 1 else None))
        if known_tokens and not known_tokens[-1].spelling:  # the token that was chosen ends the reply
            row = replace(row, status="done", probabilities=True)
        with self._in_order:
            with self._database.write() as db:
                if messages.find(db, conversation, new.id):
                    return self._stored(person, conversation, new.id)
                if cursor:
                    conversations.check_draft_version(db, person, conversation, new.base)
                    tree.clear(db, conversation)  # earlier continuations live on in the document
                    conversations.save_draft(db, person, conversation, Draft(cursor.before + cursor.after))
                rows = _add_versions(db, conversation, row, None if cursor else replaced, new.versions)
                for row in rows:
                    messages.save_tokens(db, conversation, row.id, known_tokens)
            batch = tuple(row.id for row in rows)
            for row in rows:
                if row.status == "writing":
                    self._start(ReplyTask(conversation, person, row, known_tokens, cursor, round, batch=batch))
        return self._stored(person, conversation, new.id)

    def resume(self, person: str, conversation: str, id: str) -> Message:
        with self._in_order:
            with self._database.write() as db:
                message = messages.get(db, conversation, id)
                state = conversations.state(db, conversation)
                self._models.require(state)
                if not (message.role == "assistant" or (message.model and state.scene)) or state.kind != "chat":
                    raise ConflictError("Only the model's own messages in a chat can be continued.")
                if message.status == "writing":
                    return self._stored(person, conversation, id)
                row = replace(message, status="writing", error=None)
                messages.save_reply(db, conversation, row, announce=True)
                known_tokens = messages.tokens(db, conversation, id)
            self._start(ReplyTask(conversation, person, row, known_tokens, must_add=message.status == "done"))
        return self._stored(person, conversation, id)

    def change(self, person: str, conversation: str, id: str, change: MessageChange) -> Message:
        if change.deleted:
            self._replies.stop(conversation, id)
        with self._database.write() as db:
            if change.hidden is not None:
                tree.set_hidden(db, conversation, id, change.hidden)
            if change.audience is not None:
                audience = audiences.changed(db, person, conversation, id, change.audience)
                tree.set_audience(db, conversation, id, audience)
            if change.deleted is not None:
                tree.set_deleted(db, conversation, id, change.deleted)
        self._prefetcher.prepare(person, conversation)
        return self._stored(person, conversation, id)

    def answer_round(self, conversation: str) -> None:
        """After a player has gone, who may have been the last that a round was waiting for."""
        state = self._context.state(conversation)
        try:
            self._replies.check_daily_limit(state.owner)
            self._models.require(state)
        except (DailyLimitError, ConflictError):  # the round waits until someone asks
            return
        with self._in_order:
            with self._database.write() as db:
                state = conversations.state(db, conversation)
                if state.answers != "round":
                    return
                task = self._add_due_reply(db, state.owner, state, new_id(), Audience(absent=state.away))
            if task:  # the owner has not asked for it, so it runs no tool unapproved
                self._start(task._replace(unattended_calls=MAX_UNATTENDED_CALLS))

    def _start(self, task: ReplyTask) -> Reply:
        return self._replies.start(task, NextSteps(self._start_next_turn, self.calls.add, self.calls.answer))

    def _start_next_turn(self, last: Reply, task: ReplyTask) -> None:
        """Unless someone has spoken or stopped the round meanwhile, or whoever asked has reached their limit."""
        self._replies.check_daily_limit(task.person)
        with self._in_order:
            with self._database.write() as db:
                if last.stopping.is_set() or conversations.state(db, last.conversation).leaf != last.id:
                    return
                row = tree.add(db, last.conversation, task.message)
            reply = self._start(task._replace(message=row))
        if last.stopping.is_set():  # too late to have seen this one
            reply.stop()

    def _look_up(
        self, person: str, conversation: str, id: str, replaces: str | None
    ) -> tuple[State, Message | None, Message | None]:
        """The conversation, the message if this request has made it before, and the one that it is to replace."""
        with self._database.read() as db:
            state = conversations.state(db, conversation)
            repeated = self._stored(person, conversation, id) if messages.find(db, conversation, id) else None
            replaced = messages.get(db, conversation, replaces) if replaces else None
        if replaced and replaced.role == "tool":
            raise ConflictError("A tool call cannot be edited or repeated. Regenerate the reply that made it.")
        return state, repeated, replaced

    def _checked(self, person: str, state: State, new: NewMessage, replaced: Message | None) -> Message:
        template = replaced or Message(id="", role="user", content="", created=0)
        attachments = template.attachments if new.attachments is None else new.attachments
        message = Message(
            id=new.id,
            role=new.role or template.role,
            name=template.name,
            speaker=template.speaker,
            lore=template.lore,
            variables=template.variables,
            hidden=template.hidden,
            content=new.content,
            reasoning=template.reasoning,
            reasoning_seconds=template.reasoning_seconds,
            attachments=self._context.retriever.fit(person, attachments, self._models.of(state)),
            sources=template.sources,
            created=time.time(),
        )
        if state.kind != "chat":
            raise ConflictError("A notepad has no messages. Write in its draft.")
        if not (message.content.strip() or message.attachments):
            raise OptionError("The message is empty. Write something, or attach a file.")
        if new.reply:
            self._models.require(state)
        model, known = self._models.of(state), [each.picture for each in template.attachments]
        if model and not model.info.vision and any(each.picture not in (*known, UNSET) for each in message.attachments):
            raise PictureError(TEXT_ONLY)
        self._require_room(person, state, message.content, message.attachments)
        return message

    def _add(
        self, db: Transaction, person: str, state: State, message: Message, replaced: Message | None, new: NewMessage
    ) -> ReplyTask | None:
        """Returns the reply to start, if one is due."""
        uploads.claim(db, person, message.attachments)
        later = rooms.later_messages(db, person, state.id, replaced, new) if replaced else rooms.Later()
        if new.whisper or not replaced:
            message = replace(message, audience=audiences.of_message(db, person, state, new.whisper))
        message = tree.add(db, state.id, rooms.attributed(db, state.id, person, message, replaced), beside=replaced)
        tree.append_copies(db, state.id, tree.worth_copying(later.round), state.id)
        audience = audiences.following(state, message)
        task = self._add_due_reply(db, person, state, new.reply, audience) if new.reply else None
        rest = later.rest if task else [*later.answer, *later.rest]
        tree.append_copies(db, state.id, tree.worth_copying(rest), state.id)
        if not replaced and new.base in (None, conversations.draft(db, person, state.id).digest()):
            conversations.save_draft(db, person, state.id, Draft())
        return task

    def _add_due_reply(
        self, db: Transaction, person: str, state: State, id: str, audience: Audience
    ) -> ReplyTask | None:
        is_heard = self._speakers.answers_unasked(state, audience)
        if not (is_heard and rooms.is_answered(db, state.id, is_whisper=bool(audience.whisper))):
            return None
        return ReplyTask(state.id, person, tree.add(db, state.id, reply_row(id).heard_by(audience)), round=Round(None))

    def _beginning(self, person: str, state: State, new: NewReply, replaced: Message | None) -> tuple[list[Token], str]:
        """The tokens and text that a reply starts from."""
        if not new.token:
            self._require_room(person, state, new.prefix)
            return tokens.given(new.prefix), new.prefix
        if not replaced or new.prefix:
            raise OptionError("To branch from a token, give the reply that it `replaces`, and no `prefix`.")
        with self._database.read() as db:
            content = messages.get(db, state.id, replaced.id).content
            return tokens.branch(messages.tokens(db, state.id, replaced.id), content, new.token.index, new.token.id)

    def _require_room(self, person: str, state: State, text: str, files: Attachments = ()) -> None:
        """Raise ContextLengthError if these cannot fit even alone. While a model loads there is no telling."""
        if (text or files) and (model := self._models.of(state)):
            history = self._context.prompt_builder(self._database, History(model, state, []), person)
            message = text_messages.Message("user", with_attachments(text, files))
            history.plus(with_pictures(self._database, model, message, files)).prompt()

    def _stored(self, person: str, conversation: str, id: str) -> Message:
        with self._database.read() as db:
            (message,) = messages.with_siblings(db, conversation, [messages.get(db, conversation, id)])
            return witnesses.Reader(db, person, conversation).shown(message)


def _add_versions(
    db: Transaction, conversation: str, row: Message, beside: Message | None, count: int
) -> list[Message]:
    """Alternatives of one another, of which the first is shown."""
    first = tree.add(db, conversation, row, beside=beside)
    others = [tree.add(db, conversation, replace(first, id=new_id()), beside=first) for _ in range(count - 1)]
    if others:
        tree.select(db, conversation, first.id)
    return [first, *others]
