"""What a system message says beside the conversation's own instructions."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from fireside.chat.prompt.message_text import paragraphs


class Background(NamedTuple):
    documents: str = ""  # a project's, where they are given whole
    instructions: str = ""  # a project's
    about: str = ""  # who the person is
    facts: Sequence[tuple[int, str]] = ()  # each with the depth of the message here that asked for it, or -1
    days: Sequence[tuple[int, datetime]] = ()  # each with the depth of its first message
    began: datetime | None = None  # what a template that writes the date is told in place of the clock's

    def around(self, own: str) -> list[str]:
        """What changes least comes first, so that most of it stays cached."""
        return [self.documents, self.instructions, own]

    def for_window(self, start: int) -> str:
        """What follows those, for a window from depth `start`. A fact joins once its message has left the window."""
        facts = "".join(f"\n- {text}" for depth, text in self.facts if depth < start)
        days = [day for depth, day in self.days if depth <= start] or [day for _, day in self.days[:1]]
        asked = facts and f"In other chats, the user asked you to remember these words of theirs:{facts}"
        return paragraphs(self.about, asked, *map(today_is, days[-1:]))


def today_is(day: datetime) -> str:
    return f"Today is {day:%A}, {day:%B} {day.day}, {day.year}."
