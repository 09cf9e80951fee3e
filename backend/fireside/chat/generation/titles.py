"""Titles. The prompt begins as the conversation's does, so only the request at its end is read."""

import re

from fireside.chat.prompt.builder import History
from fireside.chat.prompt.side_requests import ask
from fireside.chat.records import Audience

TITLE_TOKENS, TITLE_CHARACTERS = 16, 60

_TITLE_REQUEST = "Give this conversation a short title of two to five words, in its own language."


def title(history: History) -> str:
    """The model's title for the first exchange, or else the words that it opens with."""
    public = [turn for turn in history.turns if turn.audience == Audience()]  # since every member sees the title
    exchange = [turn.message for turn in public if not (turn.call or turn.message.calls)][:2]
    known = history.background.for_window(0)  # no pinned fact, which may be from a whisper
    messages = [*history.system_messages(known, dropping=False), *exchange]
    written = ask(history, messages, _TITLE_REQUEST, 'Title: "', TITLE_TOKENS, stop=('"', "\n")).text
    return headline(written) or headline(public[0].message.content if public else "") or "Untitled"


def headline(text: str) -> str:
    words = " ".join(re.sub(r"[*#`\ufffd\x00-\x1f\x7f]", " ", text[:1000]).split()).strip(" .,:;'“”")
    if len(words) <= TITLE_CHARACTERS:
        return words
    return (words[:TITLE_CHARACTERS].rpartition(" ")[0] or words[:TITLE_CHARACTERS]) + "…"
