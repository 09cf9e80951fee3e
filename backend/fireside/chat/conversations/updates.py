"""Works out what one watcher of a conversation has not been told yet."""

import msgspec
from msgspec.structs import replace

from fireside.chat.generation.replies import Replies
from fireside.chat.generation.reply import Reply
from fireside.chat.records import Conversation, Message
from fireside.chat.store import conversations, messages, witnesses
from fireside.chat.store.database import Database
from fireside.engine_api.messages import PrefillProgress

MAX_CHANGES = 200  # a watcher that has missed more starts anew


class Growth(msgspec.Struct, frozen=True, omit_defaults=True):
    message: str
    text: str
    reasoning: str = ""
    reasoning_seconds: float | None = None  # in all, whenever there is more reasoning


class ReadingProgress(msgspec.Struct, frozen=True):
    message: str
    read_tokens: int
    prompt_tokens: int


class Queued(msgspec.Struct, frozen=True):
    message: str
    place: int


class Update(msgspec.Struct, kw_only=True):
    id: str
    seq: int
    reset: bool = False
    conversation: Conversation | None = None
    messages: list[Message] = []
    growth: list[Growth] = []
    reading: ReadingProgress | None = None
    waiting: Queued | None = None


class Watcher:
    """It holds positions and no queue, so its size does not depend on how far behind its client is."""

    def __init__(self, database: Database, replies: Replies, person: str, conversation: str, seq: int = 0) -> None:
        self._database = database
        self._replies = replies
        self._person = person
        self._conversation = conversation
        self._seq = seq
        self._is_new = True
        self._open: dict[str, Message] = {}  # the replies being written, as the client has them
        self._reader: witnesses.Reader  # as of the last reading of the database

    def stored_changes(self) -> Update:
        """What has changed on disk, and then what has grown in memory. This reads the database."""
        id = self._conversation
        live = self._replies.open_in(id)  # taken first: one that ends meanwhile still has more text than the disk had
        with self._database.read() as db:
            update = Update(id=id, seq=conversations.state(db, id).seq)
            update.conversation = conversations.get(db, self._person, id)
            update.reset = not 0 < self._seq <= update.seq
            if not update.reset:
                update.messages = messages.changed_since(db, id, self._seq, MAX_CHANGES + 1)
                update.reset = len(update.messages) > MAX_CHANGES
            if update.reset:
                update.messages = messages.page(db, id, update.conversation.leaf)
            if update.reset or self._is_new:
                included = {message.id for message in update.messages}
                update.messages += [each for each in messages.being_written(db, id) if each.id not in included]
            self._reader = witnesses.Reader(db, self._person, id)
        update.messages = list(map(self._reader.shown, update.messages))
        self._seq, self._is_new = update.seq, False
        for message in update.messages:
            self._open.pop(message.id, None)
            if message.status == "writing":
                self._open[message.id] = message
        return self._with_growth(update, live + self._replies.open_in(id))

    def growth(self) -> Update | None:
        """Only what has grown in memory, which is quick enough for the event loop."""
        update = Update(id=self._conversation, seq=self._seq)
        self._with_growth(update, self._replies.open_in(self._conversation))
        return update if update.growth or update.messages or update.reading or update.waiting else None

    def _with_growth(self, update: Update, live: list[Reply]) -> Update:
        for reply in {reply.id: reply for reply in live if reply.id in self._open}.values():
            known, text, delay = self._open[reply.id], reply.text, reply.delay
            knows_prompt = self._reader.may_know_prompt(known)
            reasoning = reply.reasoning if knows_prompt else ""  # read after the text, which follows it
            if reply.unsaved:
                ended = replace(reply.unsaved, siblings=self._open.pop(reply.id).siblings)
                update.messages.append(self._reader.shown(ended))
            elif len(text) > len(known.content) or len(reasoning) > len(known.reasoning):
                more, more_reasoning = text[len(known.content) :], reasoning[len(known.reasoning) :]
                seconds = reply.reasoning_seconds if more_reasoning else None
                update.growth.append(Growth(reply.id, more, more_reasoning, seconds))
                grown = {"content": known.content + more, "reasoning": known.reasoning + more_reasoning}
                self._open[reply.id] = replace(known, **grown)
            elif isinstance(delay, PrefillProgress):
                if knows_prompt:
                    update.reading = ReadingProgress(reply.id, delay.computed_tokens, delay.prompt_tokens)
            elif delay:
                update.waiting = Queued(reply.id, delay.position)
        return update
