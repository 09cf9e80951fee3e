"""What is done between turns, so that the next one is quick: reading ahead, the meter, the title and the summary."""

import threading
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from fireside.chat.generation import side_jobs
from fireside.chat.generation.replies import Replies
from fireside.chat.prompt.builder import History, Prompt, keep_window, notepad_prompt, with_attachments
from fireside.chat.records import Draft
from fireside.chat.roleplay.prompt import with_scene
from fireside.chat.store import conversations
from fireside.chat.store.database import Database
from fireside.engine.messages import Priority
from fireside.engine.settings import Sampling
from fireside.errors import ContextLengthError, FiresideError
from fireside.text.messages import Message
from fireside.worker.remote import Job, RemoteModel
from fireside.worker.supervisor import Supervisor

Seat = tuple[str, str]  # a person, and a conversation of theirs


class Ahead:
    """Each seat has at most one thread, which goes round again if it was asked to meanwhile."""

    def __init__(self, database: Database, supervisor: Supervisor, replies: Replies) -> None:
        self._database = database
        self._supervisor = supervisor
        self._replies = replies
        self._lock = threading.Lock()
        self._asked_again: dict[Seat, bool] = {}
        self._warming = WeakKeyDictionary[Job, Seat]()  # the model lets go of a job when it ends
        self._last_opened: dict[str, str] = {}

    def opened(self, person: str, conversation: str) -> None:
        """The person has turned to this conversation, so reading ahead in their others must not come first."""
        self._last_opened[person] = conversation
        self._cancel_warming(lambda seat: seat[0] == person)
        self.prepare(person, conversation)

    def reopen(self) -> None:
        """A new model has read nothing, and may have another context."""
        for seat in list(self._last_opened.items()):
            self.opened(*seat)

    def prepare(self, person: str, conversation: str) -> None:
        seat = person, conversation
        with self._lock:
            if seat not in self._asked_again:
                threading.Thread(target=self._run, args=(seat,), name="ahead", daemon=True).start()
            self._asked_again[seat] = True

    def _run(self, seat: Seat) -> None:
        while True:
            model = self._supervisor.wait_for_model()
            with self._lock:
                if not self._asked_again.pop(seat):
                    return
                self._asked_again[seat] = False
            try:
                if model and not self._replies.open_in(seat[1]):
                    with suppress(FiresideError):  # the next reply meets the same trouble, and reports it
                        self._prepare(seat, model)
            except BaseException:
                with self._lock:
                    del self._asked_again[seat]
                raise

    def _prepare(self, seat: Seat, model: RemoteModel) -> None:
        person, conversation = seat
        history = with_scene(self._database, History.load(self._database, model, conversation), person)
        with self._database.read() as db:
            # A room's pages serve all its members, who could tell from a reply's figures what had been typed.
            is_alone = conversations.member_ids(db, conversation) == [person]
            draft = conversations.draft(db, person, conversation) if is_alone else Draft()
        self._cancel_warming(lambda other: other == seat)
        lacks_title = not history.state.title and any(turn.message.role == "assistant" for turn in history.turns)
        if history.state.kind == "notepad":
            if lacks_title:
                self._give_title(conversation, side_jobs.headline(draft.content.strip().partition("\n")[0]))
            self._warm(seat, history, notepad_prompt(model, history.state.settings, draft.content))
            return
        prompt = history.plus(Message("user", "")).prompt()
        keep_window(self._database, history.state, prompt)
        with suppress(ContextLengthError):
            typed = history.plus(Message("user", with_attachments(draft.content, draft.attachments)))
            self._warm(seat, history, typed.prompt().tokens)
        if lacks_title:
            self._give_title(conversation, side_jobs.title(history))
        if history.state.settings.summarize:
            self._prepare_summary(seat, model, prompt)
        elif prompt.next_start:
            self._warm(seat, history, history.next_window(prompt.next_start, ""))

    def _give_title(self, conversation: str, title: str) -> None:
        with self._database.write() as db:
            if not conversations.state(db, conversation).title:
                conversations.change(db, conversation, title=title)

    def _prepare_summary(self, seat: Seat, model: RemoteModel, prompt: Prompt) -> None:
        """Catch up on what was dropped unsummarised, or else summarise what the next step will drop."""
        history = with_scene(self._database, History.load(self._database, model, seat[1]), seat[0])
        memory, bookmark = history.state.memory, history.state.bookmark
        if bookmark.summarized < prompt.start:
            summary = side_jobs.summary(history, memory.summary, bookmark.summarized, prompt.start)
            self._store_summary(seat, history, summary, summarized=prompt.start, next_start=None, next_summary=None)
        elif prompt.next_start and (bookmark.next_start != prompt.next_start or bookmark.next_summary is None):
            summary = side_jobs.summary(history, memory.summary, prompt.start, prompt.next_start)
            self._store_summary(seat, history, memory.summary, next_start=prompt.next_start, next_summary=summary)
        elif prompt.next_start:
            self._warm(seat, history, history.next_window(prompt.next_start, bookmark.next_summary or ""))

    def _store_summary(self, seat: Seat, history: History, summary: str, **marks: object) -> None:
        with self._database.write() as db:
            now = conversations.state(db, seat[1])
            if now.memory.summary == history.state.memory.summary:  # what the user wrote meanwhile wins
                memory, bookmark = replace(now.memory, summary=summary), replace(now.bookmark, **marks)
                conversations.change(db, now.id, memory=memory, bookmark=bookmark)
        self.prepare(*seat)

    def _warm(self, seat: Seat, history: History, prompt: list[int]) -> None:
        model, state = history.model, history.state
        job = model.start(
            Priority.PREFETCH,
            prompt,
            Sampling(adapter=history.adapter),
            cache_salt=state.scope,
            owner=state.id,
            user=seat[0],
        )
        with self._lock:
            self._warming[job] = seat
        with self._database.read() as db:
            if not conversations.owner_of(db, state.id):  # deleted since it was loaded, and already forgotten once
                model.forget([state.id])

    def _cancel_warming(self, is_chosen: Callable[[Seat], bool]) -> None:
        with self._lock:
            jobs = [job for job, seat in self._warming.items() if is_chosen(seat)]
        for job in jobs:
            job.cancel()
