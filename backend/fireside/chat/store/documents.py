"""Long documents, as passages with their vectors. A document lasts while a message or a draft names it."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from fireside.chat.errors import NotFoundError
from fireside.chat.records import UNSENT_SECONDS, Attachment, Passage, View
from fireside.chat.store.messages import ANCESTRY
from fireside.chat.store.transaction import Transaction, to_json

_NAMES_ONE = """instr({}, '"document":"')"""  # as in the partial indexes
_IN_MESSAGES = f"""
    messages m INDEXED BY messages_with_documents, json_each(m.attachments) a WHERE {_NAMES_ONE.format("attachments")}
"""
_IN_DRAFTS = f"""
    members INDEXED BY drafts_with_documents, json_each(draft, '$.attachments') a WHERE {_NAMES_ONE.format("draft")}
"""
_NAMED = "json_extract(a.value, '$.document')"
_UNUSED = f"""
    FROM documents WHERE expires < ?
    AND id NOT IN (SELECT {_NAMED} FROM {_IN_MESSAGES} AND {_NAMED} NOT NULL)
    AND id NOT IN (SELECT {_NAMED} FROM {_IN_DRAFTS} AND {_NAMED} NOT NULL)
"""
_AMONG = "document IN (SELECT value FROM json_each(?))"


class Unembedded(NamedTuple):
    document: str
    passages: list[Passage]


def add(db: Transaction, person: str, id: str, passages: Iterable[Passage]) -> None:
    """`passages` is read only if the document is new."""
    is_known = db.one("SELECT 1 FROM documents WHERE id = ?", id)
    sql = "INSERT INTO documents VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET expires = excluded.expires"
    db.execute(sql, (id, person, time.time() + UNSENT_SECONDS))
    if not is_known:
        rows = ((id, each.start, each.place, each.text) for each in passages)
        db.executemany("INSERT INTO passages (document, start, place, text) VALUES (?, ?, ?, ?)", rows)
        sql = "INSERT INTO passage_words (rowid, text) SELECT key, index_text(text) FROM passages WHERE document = ?"
        db.execute(sql, (id,))


def require_readable(db: Transaction, person: str, id: str) -> None:
    if not _is_readable(db, person, id):
        raise NotFoundError("That document is not on the server. Remove it, and attach the file again.")


def _is_readable(db: Transaction, person: str, id: str) -> bool:
    """It is the person's own upload, or in a message of a conversation that they are in."""
    sql = f"""
        SELECT 1 FROM documents WHERE id = ?1 AND (uploader = ?2 OR EXISTS (
            SELECT 1 FROM {_IN_MESSAGES} AND {_NAMED} = ?1
            AND EXISTS (
                SELECT 1 FROM members JOIN conversations c ON c.id = conversation
                WHERE conversation = m.conversation AND person = ?2 AND (access = 'own' OR NOT trashed)
            )
        ))
    """
    return bool(db.one(sql, id, person))


def mark_attached(db: Transaction, person: str, attachments: Iterable[Attachment]) -> None:
    """From now on, each goes as soon as nothing names it."""
    rows = [(each.document, person) for each in attachments if each.document]
    db.executemany("UPDATE documents SET expires = 0 WHERE id = ? AND uploader = ? AND expires", rows)


def has_unused(db: Transaction) -> bool:
    return bool(db.one(f"SELECT 1 {_UNUSED}", time.time()))


def delete_unused(db: Transaction) -> None:
    db.execute(f"DELETE {_UNUSED}", (time.time(),))


def on_branch(db: Transaction, conversation: str, until: str | None, view: View) -> dict[str, str]:
    """The names, by id, of those that the model may see in the messages down to `until`."""
    here = f"{_IN_MESSAGES} AND conversation = ?1 AND {_NAMED} NOT NULL AND NOT (hidden OR deleted)"
    if not db.one(f"SELECT 1 FROM {here}", conversation):  # spares most conversations the walk to the root
        return {}
    sql = f"SELECT {_NAMED}, json_extract(a.value, '$.name') FROM {here} AND m.key IN ({ANCESTRY})"
    sql += f" AND witnessed(audience{', ?' * len(view)}) ORDER BY depth"
    return dict(db.execute(sql, (conversation, until, 0, *view)).fetchall())


def passages(db: Transaction, id: str, start: int = 0, end: int = 2**62) -> list[Passage]:
    """Those that overlap the characters from `start` to before `end`."""
    sql = """
        SELECT start, place, text FROM passages WHERE document = ?1 AND start < ?3 AND start >= (
            SELECT coalesce(max(start), 0) FROM passages WHERE document = ?1 AND start <= ?2
        ) ORDER BY start
    """
    return [each for row in db.execute(sql, (id, start, end)) if (each := Passage(*row)).end > start]


def with_text(db: Transaction, person: str, attachments: Iterable[Attachment]) -> tuple[Attachment, ...]:
    """For an export, which must stand alone. A draft can name any document, so access is checked here too."""
    return tuple(
        msgspec.structs.replace(each, text="".join(passage.text for passage in passages(db, each.document)))
        if each.document and _is_readable(db, person, each.document)
        else each
        for each in attachments
    )


def count_embedded(db: Transaction, ids: Collection[str], model: str | None) -> tuple[int, int]:
    """How many of their passages that model has embedded, and how many there are."""
    sql = f"SELECT count(*) FILTER (WHERE embedded_by = ?), count(*) FROM passages WHERE {_AMONG}"
    done, total = db.execute(sql, (model, to_json(list(ids)))).fetchone()
    return done, total


def next_unembedded(db: Transaction, model: str, limit: int) -> Unembedded | None:
    """From the document that is nearest to being ready."""
    sql = "SELECT document FROM passages WHERE embedded_by != ? GROUP BY document ORDER BY count(*) LIMIT 1"
    if not (id := db.one(sql, model)):
        return None
    sql = "SELECT start, place, text FROM passages WHERE document = ? AND embedded_by != ? LIMIT ?"
    return Unembedded(id, [Passage(*row) for row in db.execute(sql, (id, model, limit))])


def save_vectors(db: Transaction, id: str, model: str, by_start: Iterable[tuple[int, bytes]]) -> None:
    sql = "UPDATE passages SET embedded_by = ?, vectors = ? WHERE document = ? AND start = ?"
    db.executemany(sql, ((model, vectors, id, start) for start, vectors in by_start))


def vectors(db: Transaction, ids: Collection[str], model: str | None) -> Iterator[tuple[tuple[str, int], bytes]]:
    """By document and start."""
    sql = f"SELECT document, start, vectors FROM passages WHERE {_AMONG} AND embedded_by = ? AND length(vectors)"
    return (((id, start), blob) for id, start, blob in db.execute(sql, (to_json(list(ids)), model)))


def matching(db: Transaction, ids: Collection[str], phrases: Sequence[str], limit: int) -> dict[tuple[str, int], float]:
    """The BM25 scores of the best passages that hold any of `phrases`, by document and start."""
    sql = f"""
        SELECT document, start, -bm25(passage_words) AS score
        FROM passage_words CROSS JOIN passages ON key = passage_words.rowid
        WHERE passage_words MATCH ? AND {_AMONG} ORDER BY score DESC LIMIT ?
    """
    rows = db.execute(sql, (" OR ".join(f'"{each}"' for each in phrases), to_json(list(ids)), limit)) if phrases else ()
    return {(id, start): score for id, start, score in rows}
