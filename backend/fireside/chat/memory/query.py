"""What old messages are searched for, from the present turn."""

import re
from collections.abc import Collection
from typing import NamedTuple

from fireside.chat.memory.quoting import cue_position
from fireside.chat.prompt.branch import Branch
from fireside.chat.retrieval.passages import SENTENCE_END

QUERY_CHARACTERS = 600
SHORTEST_TURN = 16  # in bytes. One such as "And then?" is searched for with the one before it
SHORTEST_QUESTION = 12

_QUESTION = re.compile(r"[^*“”\n]+[?？؟]")  # in one sentence, without the actions around it


class Query(NamedTuple):
    turn: str
    questions: str  # those in it, which its other sentences would drown. Empty if it is no more than they


def query_for(branch: Branch, draft: str | None) -> Query:
    """For the reply to `branch`, or to a `draft` after it."""
    said = branch.messages if draft is not None else branch.messages[: cue_position(branch) + 1]
    names = {each.name for each in branch.messages if each.name}
    texts = [*(each.text for each in said[-2:]), *([] if draft is None else [draft])][-2:]
    *before, last = [_without_address(text[-QUERY_CHARACTERS:], names) for text in texts] or [""]
    turn = "\n".join([*before * (len(last.encode()) < SHORTEST_TURN), last])[-QUERY_CHARACTERS:].strip()
    asked = (each.strip(' "') for each in _QUESTION.findall(SENTENCE_END.sub("\\g<0>\n", last)))
    questions = " ".join(each for each in asked if len(each.encode()) >= SHORTEST_QUESTION)
    return Query(turn, "" if questions == turn else questions)


def _without_address(text: str, names: Collection[str]) -> str:
    """A name that only says who is spoken to, as in "Maren, where is it?", would find every mention of her."""
    if not (forms := {form for name in names for form in (name, *name.split())}):
        return text
    name = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
    opening = rf"""(?:^|(?<=[.!?*\n"“。！？])|(?<=[.!?*"] ))(?:{name})[,:，、] ?"""
    return re.sub(rf"{opening}|[,，、] ?(?:{name})(?=[,.!?，。！？]|$)|@(?:{name})\b[,:]? ?", "", text, flags=re.I)
