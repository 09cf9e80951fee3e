"""Puts retrieved passages in a prompt.

They stand in its last user message, for one reply only, so all before that stays cached. The window is chosen without
them, in a context that leaves them room, so they never move it.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from fireside.chat.places import PLACE
from fireside.chat.prompt.builder import History, Prompt, reply_room, sources_budget
from fireside.chat.records import Passage, Source
from fireside.chat.store import documents
from fireside.chat.store.database import Database
from fireside.text.messages import PICTURE_PLACE

_LONGEST = 2000  # characters, which only an imported source can be past
_OPENING = "Passages from the attached files:\n\n"
_CLOSING = "Use those that help, and cite them by number, like [1].\n\n"


def room_for_sources(history: History) -> int:
    """In tokens. It is less than the budget after a very long message."""
    room = min(sources_budget(history.model), _longest_prompt(history) - len(history.prompt().tokens))
    return max(room - history.model.tokenizer.count(_OPENING + _CLOSING, room), 0)


def excerpt(number: int, source: Source, passages: Sequence[Passage]) -> str:
    text = PLACE.sub("", "".join(each.text for each in passages)).replace(PICTURE_PLACE, "").strip()
    return f"[{number}] {', '.join(filter(None, [source.name, source.place]))}\n{text}\n\n"


def with_sources(database: Database, history: History, prompt: Prompt, sources: Sequence[Source]) -> Prompt:
    """As many as fit, of those whose documents are still on the branch."""
    if not sources:
        return prompt
    with database.read() as db:
        excerpts = [
            excerpt(
                number, each, documents.passages(db, each.document, each.start, min(each.end, each.start + _LONGEST))
            )
            for number, each in enumerate(sources, 1)
            if each.document in history.documents
        ]
    asking = [index for index, message in enumerate(prompt.messages) if message.role == "user"]
    while excerpts and asking:
        messages, question = list(prompt.messages), prompt.messages[asking[-1]]
        messages[asking[-1]] = replace(question, content="".join([_OPENING, *excerpts, _CLOSING, question.content]))
        tokens = history.format.encode(messages, continue_last=prompt.is_begun)
        if len(tokens) <= _longest_prompt(history):
            return prompt._replace(tokens=tokens, messages=messages)
        excerpts.pop()
    return prompt


def _longest_prompt(history: History) -> int:
    return history.model.info.context - max(reply_room(history.model, history.state.settings) // 2, 1)
