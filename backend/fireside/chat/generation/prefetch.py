"""Work between turns that makes the next one quick: prefetching, the context meter, the title and memory."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from fireside.chat.generation import titles
from fireside.chat.generation.context import ChatContext
from fireside.chat.generation.replies import Replies
from fireside.chat.memory.planning import has_late_chapters, next_job
from fireside.chat.memory.quoting import with_recalled
from fireside.chat.memory.writing import write_chapter
from fireside.chat.prompt.builder import History, Prompt
from fireside.chat.prompt.message_text import with_attachments
from fireside.chat.prompt.notepad import notepad_prompt
from fireside.chat.prompt.pictures import with_pictures
from fireside.chat.prompt.stored_window import keep_window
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
        self._active: set[Viewer] = set()  # those with a thread who have done more than look, and so get chapters

    def opened(self, person: str, conversation: str) -> None:
        """The person has turned to this conversation, so prefetching in their others must not come first."""
        self._last_opened[person] = conversation
        self._cancel(lambda viewer: viewer[0] == person)
        with self._lock:
            self._active -= {viewer for viewer in self._active if viewer[0] == person and viewer[1] != conversation}
        self.prepare(person, conversation, is_active=False)

    def reopen(self) -> None:
        """A new model has read nothing, and may have another context."""
        for viewer in list(self._last_opened.items()):
            self.opened(*viewer)

    def prepare(self, person: str, conversation: str, *, is_active: bool = True) -> None:
        viewer = person, conversation
        with self._lock:
            if is_active:
                self._active.add(viewer)
            if viewer not in self._asked_again:
                threading.Thread(target=self._run, args=(viewer,), name="prefetch", daemon=True).start()
            self._asked_again[viewer] = True

    def _run(self, viewer: Viewer) -> None:
        while True:
            with self._lock:
                if not self._asked_again.pop(viewer):
                    self._active.discard(viewer)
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
        histories = [
            self._context.history(model, conversation, person, view=each) for each in self._context.views(conversation)
        ]
        history = histories[0]
        with self._database.read() as db:
            # A room's pages serve all its members, who could tell from a reply's figures what had been typed.
            is_alone = conversations.member_ids(db, conversation) == [person]
            draft = conversations.draft(db, person, conversation) if is_alone else Draft()
        self._cancel(lambda other: other == viewer)
        lacks_title = not history.state.title and any(turn.message.role == "assistant" for turn in history.turns)
        if history.state.kind == "notepad":
            if lacks_title:
                self._give_title(conversation, titles.headline(draft.content.strip().partition("\n")[0]))
            self._prefetch(viewer, history, notepad_prompt(model, history.state.settings, draft.content))
            return
        windows = [(each, _next_prompt(each)) for each in histories]
        for each, prompt in windows:
            keep_window(self._database, each, prompt, is_shown=each is history)
        reading = [
            generation for each, prompt in windows for generation in self._read_ahead(viewer, each, prompt, draft)
        ]
        if lacks_title:
            stored = History.load(self._database, model, conversation, view=history.view)
            self._give_title(conversation, titles.title(stored))
        for each, prompt in windows:
            if each.memory and (start := prompt.next_start or prompt.start):
                self._context.recaller.prepare(each, start, lambda: bool(self._replies.open_in()))
        if viewer in self._active and any(self._remember(viewer, *window, reading) for window in windows):
            self.prepare(person, conversation, is_active=False)
            return
        for each, prompt in windows:
            if prompt.next_start:
                self._prefetch(viewer, each, each.next_window(prompt.next_start))

    def _read_ahead(self, viewer: Viewer, history: History, untyped: Prompt, draft: Draft) -> Iterator[Generation]:
        """The history and the draft, with what the draft would recall."""
        message = Message("user", with_attachments(draft.content, draft.attachments))
        if may_recall := bool(history.memory and untyped.start and draft.content.strip()):
            yield self._prefetch(viewer, history, untyped.tokens)
        with suppress(ContextLengthError):
            typed = history.plus(with_pictures(self._database, history.model, message, draft.attachments))
            prompt = typed.prompt()
            recalled = self._context.recaller.find(history, prompt.start, draft.content) if may_recall else ()
            yield self._prefetch(viewer, history, with_recalled(typed, prompt, recalled, is_draft=True).tokens)

    def _remember(self, viewer: Viewer, history: History, prompt: Prompt, reading: Sequence[Generation]) -> bool:
        """Write one chapter, or else let in those that missed their step. False if nothing has come of it."""
        if job := next_job(history, prompt):
            for generation in reading:  # it would come before them, and it begins with their pages
                generation.wait()
            load = partial(self._context.history, history.model, viewer[1], viewer[0], view=history.view)
            return write_chapter(self._database, history, load, job)
        if not has_late_chapters(history, prompt):
            return False
        renewed = _next_prompt(history.with_window(prompt.start, history.state.seq))
        if self._prefetch(viewer, history, renewed.tokens).wait()[0].finish_reason == "cancelled":
            return False
        keep_window(self._database, history, renewed, is_shown=False)  # only now, so that no reply waits
        return True

    def _give_title(self, conversation: str, title: str) -> None:
        with self._database.write() as db:
            if not conversations.state(db, conversation).title:
                conversations.change(db, conversation, title=title)

    def _prefetch(self, viewer: Viewer, history: History, prompt: list[int]) -> Generation:
        state = history.state
        rendered = history.format.prompt(prompt) if history.state.kind == "chat" else RenderedPrompt(prompt)
        generation = history.generate(rendered, Sampling(adapter=history.adapter), viewer[0], Priority.PREFETCH)
        with self._lock:
            self._prefetching[generation] = viewer
        with self._database.read() as db:
            if not conversations.owner_of(db, state.id):  # deleted since it was loaded, and already forgotten once
                self._context.models.forget([state.id])
        return generation

    def _cancel(self, is_chosen: Callable[[Viewer], bool]) -> None:
        with self._lock:
            chosen = [generation for generation, viewer in self._prefetching.items() if is_chosen(viewer)]
        for generation in chosen:
            generation.cancel()


def _next_prompt(history: History) -> Prompt:
    return history.plus(Message("user", "")).prompt()
