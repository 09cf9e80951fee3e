"""Long documents, as passages with their vectors. `uploads` says who may read them, and for how long they are kept."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from fireside.chat.records import Attachment, Passage, View
from fireside.chat.store import uploads
from fireside.chat.store.messages import ANCESTRY
from fireside.chat.store.transaction import AMONG, Transaction, to_json


class Unembedded(NamedTuple):
    document: str
    passages: list[Passage]


def add(db: Transaction, person: str, id: str, passages: Iterable[Passage]) -> None:
    """`passages` is read only if the document is new."""
    if uploads.add(db, person, id):
        rows = ((id, each.start, each.place, each.text) for each in passages)
        db.executemany("INSERT INTO passages (document, start, place, text) VALUES (?, ?, ?, ?)", rows)
        sql = "INSERT INTO passage_words (rowid, text) SELECT key, index_text(text) FROM passages WHERE document = ?"
        db.execute(sql, (id,))


def on_branch(db: Transaction, conversation: str, until: str | None, view: View) -> dict[str, str]:
    """The names, by id, of those that the model may see in the messages down to `until`."""
    here = """
        uploads_in_messages m WHERE conversation = ?1 AND NOT (hidden OR deleted)
        AND upload = json_extract(attachment, '$.document')
    """
    if not db.one(f"SELECT 1 FROM {here}", conversation):  # spares most conversations the walk to the root
        return {}
    sql = f"SELECT upload, json_extract(attachment, '$.name') FROM {here} AND m.key IN ({ANCESTRY})"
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


def text_between(db: Transaction, id: str, start: int, end: int) -> str:
    return "".join(each.text[max(start - each.start, 0) : end - each.start] for each in passages(db, id, start, end))


def opening_of(db: Transaction, id: str, place: str) -> Passage | None:
    sql = "SELECT start, place, text FROM passages WHERE document = ? AND place = ? ORDER BY start LIMIT 1"
    return Passage(*row) if (row := db.execute(sql, (id, place)).fetchone()) else None


def with_text(db: Transaction, attachments: Iterable[Attachment]) -> tuple[Attachment, ...]:
    """For an export, which must stand alone."""
    return tuple(
        msgspec.structs.replace(each, text="".join(passage.text for passage in passages(db, each.document)))
        if each.document
        else each
        for each in attachments
    )


def count_embedded(db: Transaction, ids: Collection[str], model: str | None) -> tuple[int, int]:
    """How many of their passages that model has embedded, and how many there are."""
    sql = f"SELECT count(*) FILTER (WHERE embedded_by = ?), count(*) FROM passages WHERE document {AMONG}"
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
    sql = (
        f"SELECT document, start, vectors FROM passages WHERE document {AMONG} AND embedded_by = ? AND length(vectors)"
    )
    return (((id, start), blob) for id, start, blob in db.execute(sql, (to_json(list(ids)), model)))


def matching(db: Transaction, ids: Collection[str], phrases: Sequence[str], limit: int) -> dict[tuple[str, int], float]:
    """The BM25 scores of the best passages that hold any of `phrases`, by document and start."""
    sql = f"""
        SELECT document, start, -bm25(passage_words) AS score
        FROM passage_words CROSS JOIN passages ON key = passage_words.rowid
        WHERE passage_words MATCH ? AND document {AMONG} ORDER BY score DESC LIMIT ?
    """
    rows = db.execute(sql, (" OR ".join(f'"{each}"' for each in phrases), to_json(list(ids)), limit)) if phrases else ()
    return {(id, start): score for id, start, score in rows}
