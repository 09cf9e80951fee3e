"""Finds the ids that a model generated within a message's text.

A model often cuts its text into other tokens than the tokenizer would. The cache holds the model's own, so the next
prompt must use them too, or everything from that reply on would be prefilled again.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

from fireside.text.tokenizer import Tokenizer


class Generated(NamedTuple):
    """`ids` spell `text[start:end]`, after `lead`: whitespace that the model opened with and the text may lack."""

    ids: Sequence[int]
    start: int
    end: int
    lead: str
    opens: bool  # or else the reply began with someone's own words


def find_generated(tokenizer: Tokenizer, ids: Sequence[int], text: str) -> Generated | None:
    """Where the ids, or as many as possible from the first on, spell `text`. None if they are another text's."""
    pieces = list(takewhile(bool, map(tokenizer.token_bytes, ids)))
    spelled = b"".join(pieces).decode(errors="replace")
    body = spelled.lstrip()
    if not body or not text.strip():
        return None
    start = len(text) - len(text.lstrip())
    lead = spelled[: len(spelled) - len(body)]
    # A stop string leaves the text shorter than the ids, and words added later leave it longer.
    same_start = body.startswith(text.strip()) or text.startswith(body.rstrip(), start)
    opens = same_start and lead.endswith(text[:start])
    if not opens:
        if not text.rstrip().endswith(spelled.rstrip()):
            return None
        start, lead = len(text.rstrip()) - len(spelled.rstrip()), ""

    wanted = lead + text[start:]
    count = bisect_right(list(accumulate(map(len, pieces))), len(wanted.encode()))
    while not wanted.startswith(spelled := b"".join(pieces[:count]).decode(errors="replace")):
        count -= 1
    if len(spelled) <= len(lead):
        return None
    return Generated(ids[:count], start, start + len(spelled) - len(lead), lead, opens)
