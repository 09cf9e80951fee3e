"""Decides which chapter is written next. It works on the branch and its entries, and asks the model nothing."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from fireside.chat.prompt.builder import History, Prompt
from fireside.chat.prompt.remembered import LATEST, Placed, Remembered, cover

CHAPTERS_AT_ONCE = 4  # of the model's, at their full length. More are folded
LONGEST_CHAPTER = 400  # tokens
SPAN_SHARE = 0.55  # of the free context. A step of the window drops less
MESSAGE_OVERHEAD = 8  # tokens of a template and a name, about
CATCH_UP_CHARACTERS = 1_000_000  # what lies further back unsummarised is left to recall


class Job(NamedTuple):
    place: range
    parts: Sequence[Placed] = ()  # the chapters to fold. With none, it is written from its messages


def chapter_tokens(history: History) -> int:
    return max(min(history.free_tokens // 6 // CHAPTERS_AT_ONCE, LONGEST_CHAPTER), 1)


def next_job(history: History, prompt: Prompt) -> Job | None:
    """First what has been dropped, then what the next step will drop. Folds keep the whole within its room."""
    if not (memory := history.memory):
        return None
    for start in filter(None, (prompt.start, prompt.next_start)):
        chapters, end = memory.chapters(start), memory.branch.position(start)
        if job := _fold(history, chapters, end) or _first_missing(history, memory, chapters, end):
            return job
    return None


def has_late_chapters(history: History, prompt: Prompt) -> bool:
    """Whether chapters written since the last step cover more of what has been dropped."""
    if not (memory := history.memory):
        return False
    end = memory.branch.position(prompt.start)
    given, written = (
        sum(min(each.place.stop, end) - each.place.start for each in memory.chapters(prompt.start, edition))
        for edition in (prompt.edition, LATEST)
    )
    return written > given


def job_for(memory: Remembered, chapter: Placed) -> Job:
    """How to write a chapter again."""
    place = chapter.place
    inside = [each for each in memory.entries if each.place != place and contains(place, each.place)]
    parts = cover(inside)
    return Job(place, parts if sum(len(each.place) for each in parts) == len(place) else ())


def contains(whole: range, part: range) -> bool:
    return bool(part) and whole.start <= part.start and part.stop <= whole.stop


def _fold(history: History, chapters: Sequence[Placed], end: int) -> Job | None:
    """The two neighbours that are shortest for their age, so that detail thins out towards the beginning."""
    written = [each for each in chapters if not each.entry.is_kept]
    if sum(history.count(each.entry.text) for each in written) <= CHAPTERS_AT_ONCE * chapter_tokens(history):
        return None
    pairs = [(one, other) for one, other in pairwise(written) if one.place.stop == other.place.start]
    jobs = [Job(range(one.place.start, other.place.stop), (one, other)) for one, other in pairs]
    return min(jobs, key=lambda job: len(job.place) / max(end - job.place.stop, 1), default=None)


def _first_missing(history: History, memory: Remembered, chapters: Sequence[Placed], end: int) -> Job | None:
    messages, longest = memory.branch.messages, int(history.free_tokens * SPAN_SHARE)
    for gap in _gaps(memory, chapters, end):
        sizes = accumulate(history.count(messages[position].text) + MESSAGE_OVERHEAD for position in gap)
        size = 0
        for position, size in zip(gap, sizes, strict=True):
            if size > longest:
                return Job(range(gap.start, max(position, gap.start + 1)))
        # A scrap at the edge of the window waits to join the next chapter.
        if gap.stop < end or end in memory.branch.breaks or size > longest // 4:
            return Job(gap)
    return None


def _gaps(memory: Remembered, chapters: Sequence[Placed], end: int) -> Iterator[range]:
    """The runs before `end` that no chapter covers, oldest first. None crosses into another scene."""
    lengths = accumulate(len(each.text) for each in reversed(memory.branch.messages[:end]))
    reached = end - sum(length <= CATCH_UP_CHARACTERS for length in lengths)
    breaks = [range(position, position) for position in (*memory.branch.breaks, end) if position <= end]
    for taken in sorted([*(each.place for each in chapters), *breaks], key=lambda place: (place.start, place.stop)):
        if reached < taken.start:
            yield range(reached, taken.start)
        reached = max(reached, taken.stop)
