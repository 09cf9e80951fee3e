"""Work between turns that makes the next one quick: prefetching, the context meter, the title and the summary."""

import threading
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from fireside.chat.generation import side_jobs
from fireside.chat.generation.context import ChatContext
from fireside.chat.generation.replies import Replies
from fireside.chat.prompt.builder import History, Prompt, keep_window, notepad_prompt, with_attachments
from fireside.chat.prompt.pictures import with_pictures
from fireside.chat.records import Draft
from fireside.chat.store import conversations
from fireside.engine_api.messages import Priority
from fireside.engine_api.settings import Sampling
from fireside.errors import ContextLengthError, FiresideError
from fireside.text.messages import Message
from fireside.text.pipeline import Generation
from fireside.text.prompt import RenderedPrompt
from fireside.worker.remote import RemoteModel

Viewer = tuple[str, str]  # a person, and a conversation of theirs


class Prefetcher:
    """Each viewer has at most one thread, which goes round again if it was asked to meanwhile."""

    def __init__(self, context: ChatContext, replies: Replies) -> None:
        self._context, self._database = context, context.database
        self._replies = replies
        self._lock = threading.Lock()
        self._asked_again: dict[Viewer, bool] = {}
        self._prefetching = WeakKeyDictionary[Generation, Viewer]()  # the model lets go of each when it ends
        self._last_opened: dict[str, str] = {}

    def opened(self, person: str, conversation: str) -> None:
        """The person has turned to this conversation, so prefetching in their others must not come first."""
        self._last_opened[person] = conversation
        self._cancel(lambda viewer: viewer[0] == person)
        self.prepare(person, conversation)

    def reopen(self) -> None:
        """A new model has read nothing, and may have another context."""
        for viewer in list(self._last_opened.items()):
            self.opened(*viewer)

    def prepare(self, person: str, conversation: str) -> None:
        viewer = person, conversation
        with self._lock:
            if viewer not in self._asked_again:
                threading.Thread(target=self._run, args=(viewer,), name="prefetch", daemon=True).start()
            self._asked_again[viewer] = True

    def _run(self, viewer: Viewer) -> None:
        while True:
            with self._lock:
                if not self._asked_again.pop(viewer):
                    return
                self._asked_again[viewer] = False
            try:
                # The next reply meets the same trouble, and reports it.
                with suppress(FiresideError), self._context.models.borrow(self._context.state(viewer[1])) as model:
                    if model and not self._replies.open_in(viewer[1]):
                        self._prepare(viewer, model)
            except BaseException:
                with self._lock:
                    del self._asked_again[viewer]
                raise

    def _prepare(self, viewer: Viewer, model: RemoteModel) -> None:
        person, conversation = viewer
        history = self._context.history(model, conversation, person)
        with self._database.read() as db:
            # A room's pages serve all its members, who could tell from a reply's figures what had been typed.
            is_alone = conversations.member_ids(db, conversation) == [person]
            draft = conversations.draft(db, person, conversation) if is_alone else Draft()
        self._cancel(lambda other: other == viewer)
        lacks_title = not history.state.title and any(turn.message.role == "assistant" for turn in history.turns)
        if history.state.kind == "notepad":
            if lacks_title:
                self._give_title(conversation, side_jobs.headline(draft.content.strip().partition("\n")[0]))
            self._prefetch(viewer, history, notepad_prompt(model, history.state.settings, draft.content))
            return
        prompt = history.plus(Message("user", "")).prompt()
        keep_window(self._database, history.state, prompt)
        with suppress(ContextLengthError):
            message = Message("user", with_attachments(draft.content, draft.attachments))
            typed = history.plus(with_pictures(self._database, model, message, draft.attachments))
            self._prefetch(viewer, history, typed.prompt().tokens)
        if lacks_title:
            self._give_title(conversation, side_jobs.title(history))
        if history.state.settings.summarize:
            self._prepare_summary(viewer, model, prompt)
        elif prompt.next_start:
            self._prefetch(viewer, history, history.next_window(prompt.next_start, ""))

    def _give_title(self, conversation: str, title: str) -> None:
        with self._database.write() as db:
            if not conversations.state(db, conversation).title:
                conversations.change(db, conversation, title=title)

    def _prepare_summary(self, viewer: Viewer, model: RemoteModel, prompt: Prompt) -> None:
        """Catch up on what was dropped unsummarised, or else summarise what the next step will drop."""
        history = self._context.history(model, viewer[1], viewer[0])
        memory, window_state = history.state.memory, history.state.window_state
        if window_state.summarized < prompt.start:
            summary = side_jobs.summary(history, memory.summary, window_state.summarized, prompt.start)
            self._store_summary(viewer, history, summary, summarized=prompt.start, next_start=None, next_summary=None)
        elif prompt.next_start and (window_state.next_start != prompt.next_start or window_state.next_summary is None):
            summary = side_jobs.summary(history, memory.summary, prompt.start, prompt.next_start)
            self._store_summary(viewer, history, memory.summary, next_start=prompt.next_start, next_summary=summary)
        elif prompt.next_start:
            self._prefetch(viewer, history, history.next_window(prompt.next_start, window_state.next_summary or ""))

    def _store_summary(self, viewer: Viewer, history: History, summary: str, **marks: object) -> None:
        with self._database.write() as db:
            now = conversations.state(db, viewer[1])
            if now.memory.summary == history.state.memory.summary:  # what the user wrote meanwhile wins
                memory, window_state = replace(now.memory, summary=summary), replace(now.window_state, **marks)
                conversations.change(db, now.id, memory=memory, window_state=window_state)
        self.prepare(*viewer)

    def _prefetch(self, viewer: Viewer, history: History, prompt: list[int]) -> None:
        state = history.state
        rendered = history.format.prompt(prompt) if history.state.kind == "chat" else RenderedPrompt(prompt)
        generation = history.generate(rendered, Sampling(adapter=history.adapter), viewer[0], Priority.PREFETCH)
        with self._lock:
            self._prefetching[generation] = viewer
        with self._database.read() as db:
            if not conversations.owner_of(db, state.id):  # deleted since it was loaded, and already forgotten once
                self._context.models.forget([state.id])

    def _cancel(self, is_chosen: Callable[[Viewer], bool]) -> None:
        with self._lock:
            chosen = [generation for generation, viewer in self._prefetching.items() if is_chosen(viewer)]
        for generation in chosen:
            generation.cancel()
