"""Titles. Everyone that a conversation is ever shared with sees its title, so it is made only of what they can read."""

import re

from fireside.chat.prompt.builder import History
from fireside.chat.prompt.message_text import paragraphs
from fireside.chat.prompt.side_requests import ask
from fireside.chat.records import Audience
from fireside.text.messages import Message

TITLE_TOKENS, TITLE_CHARACTERS = 16, 60
EXCERPT_CHARACTERS = 400  # of each message, since no cached page holds this prompt

_TITLE_REQUEST = "Give this conversation a short title of two to five words, in its own language."


def title(stored: History) -> str:
    """The model's title for the first exchange, or else the words that it opens with.

    `stored` is as it was loaded, without a person's profile, a project or a scene.
    """
    public = [turn for turn in stored.turns if turn.audience == Audience()]
    exchange = [turn.message for turn in public if not (turn.call or turn.message.calls)][:2]
    request = paragraphs(*(f"{each.role.title()}: {_excerpt(each.content)}" for each in exchange), _TITLE_REQUEST)
    rules = [Message("system", text)] if (text := stored.state.house_instructions) else []
    written = ask(stored, rules, request, 'Title: "', TITLE_TOKENS, stop=('"', "\n")).text
    return headline(written) or headline(public[0].message.content if public else "") or "Untitled"


def _excerpt(text: str) -> str:
    """Both ends, as a question follows the files that it is about."""
    half = EXCERPT_CHARACTERS // 2
    return text if len(text) <= EXCERPT_CHARACTERS else f"{text[:half]} … {text[-half:]}"


def headline(text: str) -> str:
    words = " ".join(re.sub(r"[*#`\ufffd\x00-\x1f\x7f]", " ", text[:1000]).split()).strip(" .,:;'“”")
    if len(words) <= TITLE_CHARACTERS:
        return words
    return (words[:TITLE_CHARACTERS].rpartition(" ")[0] or words[:TITLE_CHARACTERS]) + "…"
