"""Has the model write chapters."""

import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from fireside.chat.errors import ConflictError
from fireside.chat.ids import new_id
from fireside.chat.memory.planning import Job, chapter_tokens, contains
from fireside.chat.memory_entries import Entry
from fireside.chat.prompt.builder import History
from fireside.chat.prompt.message_text import paragraphs
from fireside.chat.prompt.remembered import LATEST, Remembered
from fireside.chat.prompt.side_requests import ask
from fireside.chat.prompt.stored_window import refresh_summary
from fireside.chat.store import conversations, memory
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction
from fireside.text.messages import PICTURE_PLACE, Message

REWRITE_TEMPERATURE = 0.7  # or it would come out the same
COPIED_RUN, MOST_COPIED = 24, 0.25  # characters, and the share of a chapter's that may be copied
SPARE_TOKENS = 96  # for the template around the messages of a request

_CHAPTER_REQUEST = (
    "Summarise the messages above in one short paragraph, in their own language. "
    "Say who did what, and keep names, facts and decisions. Do not repeat an earlier summary."
)
_TEXT_REQUEST = "Summarise this in one short paragraph, in its own language. Keep names, facts and decisions."
_TO_LAST_SENTENCE = re.compile(r".*[.!?。！？।؟][\"'”’)*]*", re.DOTALL)

Load = Callable[[str | None], History]  # the same view of the conversation, above a message


def write_chapter(database: Database, history: History, load: Load, job: Job, replaced: Entry | None = None) -> bool:
    """False, with nothing stored, if what it was written from has changed meanwhile."""
    assert history.memory
    span = history.memory.branch.span(job.place, history.view)
    last = history.memory.branch.messages[job.place.stop - 1]
    temperature = REWRITE_TEMPERATURE if replaced else 0
    if job.parts:  # without the system message, whose later chapters would show in it
        text = _summary(history, [], paragraphs(*(each.entry.text for each in job.parts), _TEXT_REQUEST), temperature)
    else:
        above = load(last.child)
        if not (above.memory and above.memory.branch.ends_with(span)):
            return False
        text = _chapter(above, job.place, temperature)
    with database.write() as db:
        state, now = conversations.state(db, history.state.id), Remembered(db, history.state.id, last.id, history.view)
        is_current = now.branch.ends_with(span) and all(
            each in now.stored for each in (*(part.entry for part in job.parts), *filter(None, [replaced]))
        )
        # What only its owner may read can stand in the system message until a conversation is shared.
        if not is_current or state.cache_salt != history.state.cache_salt:
            return False
        if replaced:
            discard_folds_of(db, state.id, now, job.place)
            memory.save(db, state.id, replace(replaced, text=text, span=span, edited=False, off=False))
            refresh_summary(db, state.id, history.view)
        elif all(each.place != job.place or each.entry.kind == "fact" for each in now.entries):
            seq = conversations.touch(db, state.id)
            memory.save(db, state.id, Entry(id=new_id(), kind="chapter", text=text, span=span, seq=seq))
    return True


def discard_folds_of(db: Transaction, conversation: str, remembered: Remembered, place: range) -> None:
    """They were written from what the chapter there said before."""
    folds = [each for each in remembered.entries if each.place != place and contains(each.place, place)]
    memory.delete(db, conversation, [each.entry.id for each in folds if not each.entry.is_kept])


def _chapter(history: History, place: range, temperature: float) -> str:
    """Messages that the window begins with are still cached, after the system message that it has now.

    A small model copies that, or goes on playing its part, and a penalty only garbles the copy. It is then given the
    messages alone, as one text.
    """
    assert history.memory
    branch, window = history.memory.branch, history.state.window_state
    begins_window = place.start == branch.position(window.start)
    start, edition = (window.start, window.edition) if begins_window else (branch.messages[place.start].depth, LATEST)
    opening = history.system_messages(history.memory_text(start, edition), dropping=start > 0)
    system, said = "".join(each.content for each in opening), history.said_from(start)
    room = history.model.info.context - chapter_tokens(history) - history.count(_CHAPTER_REQUEST)
    room -= history.format.fixed_tokens + SPARE_TOKENS
    if max((history.count(each.content) for each in said), default=0) <= room - history.count(system):
        text = _summary(history, [*opening, *said], _CHAPTER_REQUEST, temperature)
        if not _is_copied(text, system):
            return text
    lines = (each.content if history.has_cast else f"{each.role.title()}: {each.content}" for each in said)
    transcript = _shortened(history, "\n".join(lines).replace(PICTURE_PLACE, ""), room)
    return _summary(history, [], f"{transcript}\n\n{_TEXT_REQUEST}", temperature)


def _is_copied(text: str, source: str) -> bool:
    """From `source`, or from its own beginning."""
    starts = range(len(text) - COPIED_RUN + 1)
    copied = sum(text[start : start + COPIED_RUN] in source + text[:start] for start in starts)
    return copied > MOST_COPIED * len(starts)


def _shortened(history: History, whole: str, room: int) -> str:
    """What does not fit in `room` tokens loses its middle."""
    text, kept = whole, len(whole) // 2
    while kept and (size := history.count(text)) > room:
        kept = min(kept - 1, kept * max(room, 0) // size)
        text = f"{whole[:kept]} […] {whole[len(whole) - kept :]}"
    return text


def _summary(history: History, messages: Sequence[Message], request: str, temperature: float) -> str:
    output = ask(history, messages, request, "Summary:", chapter_tokens(history), temperature=temperature)
    if output.finish_reason == "cancelled":
        raise ConflictError("The model was stopped before it had written the chapter.")
    text = output.text.replace("\ufffd", "").strip()
    if output.finish_reason != "stop" and (whole := _TO_LAST_SENTENCE.match(text)) and whole.end() > len(text) // 2:
        return whole[0]
    return text
