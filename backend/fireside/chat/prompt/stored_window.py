"""Stores where the window starts, so that the next prompt begins as the last did."""

from msgspec.structs import replace

from fireside.chat.prompt.builder import History, Prompt
from fireside.chat.prompt.remembered import Remembered
from fireside.chat.records import Memory, View
from fireside.chat.store import conversations
from fireside.chat.store.conversations import WindowState
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction


def keep_window(database: Database, history: History, prompt: Prompt, *, is_shown: bool = True) -> None:
    """Store where `prompt` starts. With `is_shown`, it is also the one whose start and size the page shows."""
    state, window = history.state, WindowState(start=prompt.start, edition=prompt.edition)
    summary = history.memory.summary(prompt.start, prompt.edition) if history.memory else state.memory.summary
    shown = Memory(prompt.start_id, len(prompt.tokens), summary)
    if window == state.window_state and (shown == state.memory or not is_shown):
        return
    with database.write() as db:
        now = conversations.state(db, state.id, state.view)
        edition = max(now.window_state.edition, window.edition)  # late chapters may have entered since
        conversations.save_window(db, state.id, state.view, replace(window, edition=edition))
        if is_shown:
            conversations.change(db, state.id, memory=replace(shown, summary=now.memory.summary))
            if summary != state.memory.summary:
                refresh_summary(db, state.id, history.view)


def refresh_summary(db: Transaction, conversation: str, view: View) -> None:
    """Copy the chapters' text to the conversation's `summary`. They are read anew, since one may have been edited."""
    memory, summary = conversations.state(db, conversation).memory, current_summary(db, conversation, view)
    conversations.change(db, conversation, memory=replace(memory, summary=summary))


def current_summary(db: Transaction, conversation: str, view: View) -> str:
    state = conversations.state(db, conversation, view)
    return Remembered(db, conversation, state.leaf, view).summary(state.window_state.start, state.window_state.edition)
