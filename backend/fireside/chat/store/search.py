"""Full-text search of titles and messages."""

import re
import unicodedata
from itertools import pairwise

import msgspec

from fireside.chat.records import Listing
from fireside.chat.store import conversations, messages
from fireside.chat.store.transaction import Transaction
from fireside.chat.store.words import UNSPACED, spaced

MAX_TERMS = 16
BEFORE_MATCH, SNIPPET_LENGTH, LONGEST_WORD = 40, 160, 30

# CROSS JOIN keeps the index as the outer loop, so that a common word stops at the limit, newest first.
_TITLES = """
    SELECT c.id, title FROM title_words CROSS JOIN conversations c ON c.key = title_words.rowid
    CROSS JOIN members ON conversation = c.id AND person = ?
    WHERE title_words MATCH ? AND NOT trashed ORDER BY title_words.rowid DESC LIMIT ?
"""
_MESSAGES = """
    SELECT m.* FROM message_words CROSS JOIN messages m ON m.key = message_words.rowid
    CROSS JOIN conversations c ON c.id = m.conversation
    CROSS JOIN members ON members.conversation = c.id AND person = ?
    WHERE message_words MATCH ? AND NOT deleted AND NOT trashed AND kind = 'chat'
    ORDER BY message_words.rowid DESC LIMIT ?
"""


class Hit(msgspec.Struct, frozen=True):
    conversation: Listing
    message: str | None
    snippet: list[str]  # the odd items are the matches


def search(db: Transaction, person: str, query: str, limit: int) -> list[Hit]:
    """What holds every term of `query`. The last one may be unfinished."""
    terms = [words for term in query.split() if (words := _words(term))][:MAX_TERMS]
    if not terms:
        return []
    # Only letters, digits and marks get between the quotes, so nothing in a query is FTS syntax.
    match = " ".join(f'"{" ".join(words)}"' for words in terms) + ("*" if len(terms[-1][-1]) > 1 else "")
    found = [(row["id"], None, row["title"]) for row in db.execute(_TITLES, (person, match, (limit + 1) // 2))]
    for row in db.execute(_MESSAGES, (person, match, limit - len(found))):
        found.append((row["conversation"], row["id"], messages.searchable(messages.from_row(row))))
    listings = conversations.listings(db, person, {conversation for conversation, _, _ in found})
    pattern = _pattern(terms)
    return [Hit(listings[conversation], message, _snippet(text, pattern)) for conversation, message, text in found]


def _words(term: str) -> list[str]:
    return "".join(each if unicodedata.category(each)[0] in "LNM" else " " for each in spaced(term)).split()


def _pattern(terms: list[list[str]]) -> re.Pattern[str]:
    """Finds the terms in folded text, at the start of a word unless their script has no spaces."""
    phrases = (r"[\W_]*".join(re.escape(_folded(word)) for word in words) for words in terms)
    longest_first = "|".join(sorted(phrases, key=len, reverse=True))
    return re.compile(rf"(?:(?<![^\W_{UNSPACED}])|(?=[{UNSPACED}]))(?:{longest_first})")


def _folded(text: str) -> str:
    """Lower case without Latin accents, as in the index, and as long as `text`."""
    if text.isascii():
        return text.lower()
    plain = {each: unicodedata.normalize("NFD", each)[0] if each < "\u0250" or "\u1e00" <= each < "\u1f00" else each
             for each in set(text)}  # fmt: skip
    return text.translate({ord(each): letter.lower()[0] for each, letter in plain.items()})


def _snippet(text: str, pattern: re.Pattern[str]) -> list[str]:
    text = " ".join(text.split())
    folded = _folded(text)
    first = pattern.search(folded)
    start = max(0, first.start() - BEFORE_MATCH) if first else 0
    if first and start:
        start = text.find(" ", start, first.start()) + 1 or start
    least = first.end() if first else 0
    end = max(start + SNIPPET_LENGTH, least)
    if end < len(text) and (space := text.rfind(" ", max(least, end - LONGEST_WORD), end + 1)) > 0:
        end = space
    cuts = [start, *(cut for match in pattern.finditer(folded, start, end) for cut in match.span()), end]
    parts = [text[left:right] for left, right in pairwise(cuts)]
    parts[0] = ("…" if start else "") + parts[0]
    parts[-1] += "…" if end < len(text) else ""
    return parts
