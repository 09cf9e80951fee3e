"""Tool calls as messages: from the reply that makes them, through approval and running, to the reply that reads them.

A call that waits for approval is only a row, with no thread, so it outlasts a restart. It runs when its row leaves
`pending`, which is on disk first and never undone, so no restart runs it twice.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from fireside.chat.errors import OWN_FAULT, ConflictError
from fireside.chat.generation.reply import Reply, ReplyTask, reply_row
from fireside.chat.ids import new_id
from fireside.chat.records import Message, MessageStatus, ToolCall
from fireside.chat.store import conversations, messages, tool_servers, tree, witnesses
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction
from fireside.chat.tools.errors import AbandonedError
from fireside.errors import FiresideError

log = logging.getLogger(__name__)

MAX_UNATTENDED_CALLS = 20  # in a row. The next waits for approval, so that a model cannot loop for ever

Decision = Literal["once", "always", "decline"]


class CallRun(Reply):
    """An approved call. It takes its turn, and is stopped and saved, as a reply is."""

    def run(self, earlier: Sequence[Reply]) -> None:
        assert self._message.call
        status: MessageStatus
        result, error = "", None
        try:
            self._wait_for(earlier)
            result, is_error = self._context.toolbox.call(self.person, self._message.call, self.stopping)
            status = "failed" if is_error else "done"
        except AbandonedError:
            status = "stopped" if self.stopping.is_set() else "interrupted"
        except FiresideError as failure:
            status, error = "failed", str(failure)
        except Exception:
            log.exception("A tool call failed")
            status, error = "failed", OWN_FAULT
        self.text = result
        self._finish(replace(self._message, status=status, error=error))
        if status in ("done", "failed"):
            with suppress(FiresideError):  # the result is stored, and a reply to it can still be asked for
                self._next.answer_calls(self, self._task)

    def _save(self, message: Message) -> None:
        with self._context.database.write() as db:
            messages.save_reply(db, self.conversation, self._so_far(message), announce=True)


class Calls:
    def __init__(self, database: Database, start: Callable[[ReplyTask], Reply], in_order: threading.Lock) -> None:
        self._database, self._start, self._in_order = database, start, in_order

    def add(self, last: Reply, task: ReplyTask, calls: Sequence[ToolCall]) -> None:
        """After the reply that made them, which is still open. Those that need no approval start."""
        conversation, count = task.conversation, task.unattended_calls
        with self._in_order:
            with self._database.write() as db:
                if last.stopping.is_set():
                    return
                if not _is_latest(db, conversation, last.id):
                    raise ConflictError(f"{calls[0].tool} was not called, since the conversation had moved on.")
                members, rows = conversations.member_ids(db, conversation), []
                for call in calls:
                    count += 1
                    waits = count > MAX_UNATTENDED_CALLS or tool_servers.needs_approval(db, task.person, members, call)
                    rows.append(tree.add(db, conversation, _call_row(call, "pending" if waits else "writing")))
            tasks = [ReplyTask(conversation, task.person, row, unattended_calls=count) for row in rows]
            self._start_after(last, [each for each in tasks if each.message.status == "writing"])

    def decide(self, person: str, conversation: str, id: str, decision: Decision) -> Message:
        """The first decision counts. Anyone who could have asked for the call may make it."""
        with self._in_order:
            with self._database.write() as db:
                row = messages.get(db, conversation, id)
                if not row.call or row.status != "pending" or row.deleted:
                    raise ConflictError("That call is not waiting for approval. It may have been decided already.")
                if decision != "decline":
                    tool_servers.get(db, person, row.call.server)
                if decision == "always":
                    tool_servers.set_allowed(db, person, row.call.server, row.call.tool, True)
                row = replace(row, status="declined" if decision == "decline" else "writing")
                messages.save_reply(db, conversation, row, announce=True)
                due = _add_answer(db, conversation, id) if decision == "decline" else row
                (decided,) = witnesses.shown(db, person, conversation, messages.with_siblings(db, conversation, [row]))
            if due:
                self._start(ReplyTask(conversation, person, due))
        return decided

    def answer(self, last: Reply, task: ReplyTask) -> None:
        """Let the model go on, if this was the last call that it was waiting for."""
        with self._in_order:
            with self._database.write() as db:
                row = None if last.stopping.is_set() else _add_answer(db, task.conversation, last.id)
            self._start_after(last, [task._replace(message=row)] if row else [])

    def _start_after(self, last: Reply, tasks: Sequence[ReplyTask]) -> None:
        for started in list(map(self._start, tasks)):
            if last.stopping.is_set():  # too late to have seen this one
                started.stop()


def _call_row(call: ToolCall, status: MessageStatus) -> Message:
    return Message(id=new_id(), role="tool", content="", call=call, created=time.time(), status=status)


def _is_latest(db: Transaction, conversation: str, id: str) -> bool:
    """Whether the message is on the shown branch, and the model has begun no reply after it. People may have spoken."""
    message, leaf = messages.get(db, conversation, id), conversations.state(db, conversation).leaf
    path = messages.path(db, conversation, leaf, start=message.depth)
    return message in path and not any(each.role == "assistant" and not each.deleted for each in path[1:])


def _add_answer(db: Transaction, conversation: str, call: str) -> Message | None:
    if not _is_latest(db, conversation, call):
        return None
    id = conversations.state(db, conversation).leaf
    while id and (message := messages.get(db, conversation, id)).role != "assistant":
        if message.status in ("pending", "writing") and not message.deleted:
            return None
        id = message.parent
    return tree.add(db, conversation, reply_row(new_id()))
