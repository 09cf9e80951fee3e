"""Full-text search of titles, notepads and messages."""

import re
import sqlite3
from bisect import bisect_right
from contextlib import suppress
from itertools import chain, islice, pairwise, takewhile
from typing import Literal

import msgspec

from fireside.chat.errors import StorageError
from fireside.chat.records import Id, Listing
from fireside.chat.store import conversations, indexing, messages
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction
from fireside.chat.store.words import LETTER, UNSPACED, folded, query_words

MAX_TERMS = 16
LEADING_HITS = 10  # of titles, and of notepads. The rest of them come after the messages
BEFORE_MATCH, SNIPPET_LENGTH, LONGEST_WORD = 40, 160, 30

Source = Literal["title", "notepad", "message"]

# CROSS JOIN keeps the index as the outer loop, so that a common word is read only as far as is wanted, newest first.
_CONVERSATIONS = """
    SELECT '{0}' AS source, c.id AS conversation, NULL AS message
    FROM {0}_words CROSS JOIN conversations c ON c.key = {0}_words.rowid
    CROSS JOIN members ON members.conversation = c.id AND person = :person
    WHERE {0}_words MATCH :match AND NOT trashed AND project IS coalesce(:project, project)
    AND owner = coalesce(:author, owner) AND updated >= :since AND created < :until
    ORDER BY {0}_words.rowid DESC
"""
_MESSAGES = """
    SELECT 'message' AS source, c.id AS conversation, m.id AS message
    FROM message_words CROSS JOIN messages m ON m.key = message_words.rowid
    CROSS JOIN conversations c ON c.id = m.conversation
    CROSS JOIN members ON members.conversation = c.id AND person = :person
    WHERE message_words MATCH :match AND NOT deleted AND NOT trashed AND kind = 'chat'
    AND NOT EXISTS (SELECT 1 FROM staged WHERE message = m.key)
    AND (audience = '{}' OR witnessed(audience, '@' || person))
    AND project IS coalesce(:project, project) AND m.created >= :since AND m.created < :until
    AND (:author IS NULL OR :author = coalesce(author, iif(role = 'user', owner, NULL)))
    ORDER BY message_words.rowid DESC
"""


class Filters(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    project: Id | None = None
    author: Id | None = None  # of a message, or the owner of a title or a notepad
    since: float = 0
    until: float = 2.0**62


NO_FILTERS = Filters()


class Hit(msgspec.Struct, frozen=True):
    conversation: Listing
    message: str | None
    snippet: list[str]  # the odd items are the matches
    source: Source


def search(
    database: Database, person: str, query: str, offset: int, limit: int, filters: Filters = NO_FILTERS
) -> list[Hit]:
    """What holds every term of `query`. The last one may be unfinished."""
    terms = [words for term in query.split() if (words := query_words(term))][:MAX_TERMS]
    if not terms:
        return []
    _index_notepads(database)
    match = " ".join(f'"{" ".join(words)}"' for words in terms) + ("*" if len(terms[-1][-1]) > 1 else "")
    pattern = _pattern(terms)
    with database.read() as db:
        rows = _matches(db, msgspec.structs.asdict(filters) | {"person": person, "match": match}, offset, limit)
        listings = conversations.listings(db, person, {row["conversation"] for row in rows})
        hits = []
        for source, id, message in rows:
            if message:
                text = messages.searchable(messages.get(db, id, message))
            else:
                text = listings[id].title if source == "title" else conversations.draft(db, person, id).content
            hits.append(Hit(listings[id], message, _snippet(text, pattern), source))
        return hits


def _index_notepads(database: Database) -> None:
    with database.read() as db:
        is_stale = indexing.has_unindexed_notepads(db)
    if is_stale:
        with suppress(StorageError), database.write() as db:  # on a full disk, the rest can still be searched
            indexing.index_notepads(db)


def _matches(db: Transaction, values: dict[str, object], offset: int, limit: int) -> list[sqlite3.Row]:
    queries = _CONVERSATIONS.format("title"), _CONVERSATIONS.format("notepad"), _MESSAGES
    titles, notepads, said = (db.execute(sql, values) for sql in queries)
    ordered = chain(islice(titles, LEADING_HITS), islice(notepads, LEADING_HITS), said, titles, notepads)
    return list(islice(ordered, offset, offset + limit))


def _pattern(terms: list[list[str]]) -> re.Pattern[str]:
    """Finds the terms in folded text, at the start of a word unless their script has no spaces."""
    phrases = (r"[\W_]*".join(map(re.escape, words)) for words in terms)
    longest_first = "|".join(sorted(phrases, key=len, reverse=True))
    return re.compile(rf"(?:(?<!{LETTER.pattern})|(?=[{UNSPACED}]))(?:{longest_first})", re.IGNORECASE)


def _snippet(text: str, pattern: re.Pattern[str]) -> list[str]:
    # Folding changes lengths, and tracing a position back is slow in a long text. So first find the word.
    words = text.split()
    lines = folded("\n".join(words))
    word = lines.count("\n", 0, found.start()) if (found := pattern.search(lines)) else 0
    text = " ".join(words[max(0, word - BEFORE_MATCH) : word + SNIPPET_LENGTH])

    def folded_length(length: int) -> int:
        return len(folded(text[:length]))

    def unfolded(position: int) -> int:
        is_unmoved = folded_length(position) == position < folded_length(position + 1)
        return position if is_unmoved else bisect_right(range(len(text) + 1), position, key=folded_length) - 1

    spans = ((unfolded(match.start()), unfolded(match.end())) for match in pattern.finditer(folded(text)))
    first = next(spans, None)
    start, least = (max(0, first[0] - BEFORE_MATCH), first[1]) if first else (0, 0)
    if first and start:
        start = text.find(" ", start, first[0]) + 1 or start
    end = max(start + SNIPPET_LENGTH, least)
    if end < len(text) and (space := text.rfind(" ", max(least, end - LONGEST_WORD), end + 1)) > 0:
        end = space
    later = takewhile(lambda span: span[1] <= end, spans)
    cuts = [start, *(first or ()), *(cut for span in later for cut in span), end]
    parts = [text[left:right] for left, right in pairwise(cuts)]
    parts[0] = ("…" if start else "") + parts[0]
    parts[-1] += "…" if end < len(text) else ""
    return parts
