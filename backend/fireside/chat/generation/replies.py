"""The replies in flight. They belong to the server, not to whoever asked for them."""

import threading
import time
from collections.abc import Callable, Sequence

from fireside.chat.generation.admission import Admission
from fireside.chat.generation.calls import CallRun
from fireside.chat.generation.context import ChatContext
from fireside.chat.generation.reply import NextSteps, Reply, ReplyTask

STOP_SECONDS = 10.0  # the engine hears of a stop between steps, and a step of a long prompt can be slow


class Replies:
    def __init__(
        self,
        context: ChatContext,
        admission: Admission,
        on_growth: Callable[[str], None],
        on_end: Callable[[str, str], None],
    ) -> None:
        self._on_growth, self._on_end = on_growth, on_end
        self._context = context
        self._admission = admission
        self.check_daily_limit = admission.daily_limit.check
        self._lock = threading.Lock()
        self._open: list[Reply] = []

    def open_in(self, conversation: str | None = None) -> list[Reply]:
        with self._lock:
            return [reply for reply in self._open if conversation in (None, reply.conversation)]

    def count_queued(self) -> int:
        """Those that the engine has not been given: they wait for the model, or for another in their conversation."""
        return sum(reply.is_queued for reply in self.open_in())

    def start(self, task: ReplyTask, next_steps: NextSteps) -> Reply:
        """It is written after those that are open in its conversation, but along with the others of its batch."""
        reply = (CallRun if task.message.call else Reply)(self._context, task, self._on_growth, next_steps)
        earlier = [each for each in self.open_in(reply.conversation) if each.batch != reply.batch]
        self._admission.enter(reply.request, is_stored=True)
        with self._lock:
            self._open.append(reply)
        threading.Thread(target=self._run, args=(reply, earlier), name="reply", daemon=True).start()
        return reply

    def stop(self, conversation: str, id: str | None = None) -> None:
        """Stop the conversation's replies, or one of them, and wait until they are saved."""
        chosen = [reply for reply in self.open_in(conversation) if id in (None, reply.id)]
        for reply in reversed(chosen):
            reply.stop()
        wait_until_ended(chosen, STOP_SECONDS)

    def stop_unchosen(self, conversation: str, chosen: str | None) -> None:
        """When a conversation goes on from one version, it does not wait for the others of that batch."""
        for reply in self.open_in(conversation):
            if chosen in reply.batch and reply.id != chosen:
                reply.stop()

    def _run(self, reply: Reply, earlier: Sequence[Reply]) -> None:
        try:
            reply.run(earlier)
        finally:
            with self._lock:
                self._open.remove(reply)
            self._admission.leave(reply.request)
            reply.ended.set()
        self._on_end(reply.person, reply.conversation)


def wait_until_ended(replies: Sequence[Reply], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for reply in replies:
        reply.ended.wait(deadline - time.monotonic())
