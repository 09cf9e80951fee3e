"""Copies what can still be read from a damaged database into a restored one."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from fireside.chat.errors import StorageError
from fireside.chat.store import conversations, file, tree
from fireside.chat.store.transaction import Transaction

MAX_UNREADABLE_ROWS = 100_000  # in a run, after which a table is taken to have ended

_TABLES = """
    SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table'
    AND name NOT LIKE 'sqlite%' AND name NOT LIKE 'unindexed%' ORDER BY name != 'messages'
"""
# A damaged row can still decode, so it replaces the backup's only if it says that it is later.
_IS_NEWER = {
    "conversations": "excluded.seq > seq",
    "messages": "excluded.seq > seq OR status = 'writing'",
    "library": "excluded.updated > updated",
}
_JSON = {  # in any format
    *("settings", "memory", "bookmark", "window_state", "scene", "draft", "options"),
    *("audience", "away", "view_windows", "span"),
    *("call", "config", "tools", "sources", "scripts"),
    *("lore", "usage", "attachments", "variables", "prompt", "document", "tags", "lorebooks"),
}
# Stand-ins for rows that were lost, so that what refers to them can stay.
_STAND_INS = (
    """
    INSERT OR IGNORE INTO conversations (id, kind, owner, created, updated, title, search_title, settings)
    SELECT conversation, 'chat', owner, min(created), max(created), 'Recovered', 'Recovered', '{}' FROM (
        SELECT conversation, created, coalesce(
            (SELECT person FROM members WHERE conversation = m.conversation AND access = 'own'),
            (SELECT author FROM messages WHERE conversation = m.conversation AND author NOT NULL ORDER BY key),
            (SELECT iif(count(*) = 1, max(id), NULL) FROM people)
        ) AS owner FROM messages m WHERE conversation NOT IN (SELECT id FROM conversations)
    ) GROUP BY conversation
    """,
    """
    INSERT INTO people (id, name, plain_name, password)
    SELECT DISTINCT owner, 'Recovered ' || owner, 'recovered ' || owner, '!' FROM conversations
    WHERE owner NOT IN (SELECT id FROM people)
    """,
    "INSERT OR IGNORE INTO members (conversation, person) SELECT id, owner FROM conversations",
    "UPDATE members SET draft = draft, persona = (SELECT id FROM library WHERE id = persona)",  # and indexes notepads
)
_PROJECT_REPAIRS = (  # from format 2 on
    "DELETE FROM projects WHERE id NOT IN (SELECT c.id FROM collections c JOIN people ON people.id = owner)",
    "INSERT OR IGNORE INTO project_collections SELECT id, id FROM projects",
    "UPDATE members SET project = NULL WHERE project NOT IN (SELECT id FROM projects)",
)


def is_damaged(path: Path) -> bool:
    """Also where SQLite's own check passes: a page within a long text, or within a search index, has no structure."""
    try:
        file.inspect(path, "integrity_check")
        with file.explained(path), closing(file.connect(path, file.reading_mode(path))) as db:
            for index in db.column("SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'virtual'"):
                db.execute(f"CREATE VIRTUAL TABLE temp.{index}_terms USING fts5vocab (main, {index}, row)")
                db.one(f"SELECT count(*) FROM {index}_terms")
            rows = (row for table in db.column(_TABLES) for row in db.execute(f"SELECT * FROM {table}"))
            return not all(_has_valid_json(db, dict(row)) for row in rows)
    except StorageError as error:
        return isinstance(error, file.DamagedError)


def readable_version(damaged: Path) -> int:
    """Its format, or 0 if not even that can be read."""
    with suppress(sqlite3.DatabaseError), closing(_open(damaged)) as source:
        return int(source.one("PRAGMA user_version"))
    return 0


def copy_rows(damaged: Path, restored: Path) -> int:
    """Both are in one format. Returns how many messages the restored one has gained."""
    with closing(_open(damaged)) as source, closing(file.open_for_writing(restored)) as db:
        db.run(["BEGIN", "DELETE FROM unindexed"])  # the caller rebuilds the index
        before: int = db.one("SELECT count(*) FROM messages")
        message_keys: dict[int, int] = {}
        for table in db.column(_TABLES):
            _copy_table(source, db, table, message_keys)
        db.run(_STAND_INS)
        if db.one("PRAGMA user_version") >= 2:
            db.run(_PROJECT_REPAIRS)
        while orphans := db.execute("PRAGMA foreign_key_check").fetchall():
            for table, rowid, *_ in orphans:
                db.execute(f"DELETE FROM {table} WHERE rowid = ?", (rowid,))
        after: int = db.one("SELECT count(*) FROM messages")
        db.commit()
        return after - before


def repair_trees(db: Transaction) -> None:
    """A message whose parent was lost follows the one that was written before it."""
    for conversation in db.column("SELECT id FROM conversations"):
        sql = "SELECT id, parent, depth FROM messages WHERE conversation = ? ORDER BY key"
        depths: dict[str | None, int] = {None: -1}
        previous = None
        for id, parent, depth in db.execute(sql, (conversation,)).fetchall():
            found = parent if parent in depths else previous
            depths[id], previous = depths[found] + 1, id
            if (found, depths[id]) != (parent, depth):
                sql = "UPDATE messages SET parent = ?, depth = ? WHERE conversation = ? AND id = ?"
                db.execute(sql, (found, depths[id], conversation, id))
        leaf = conversations.state(db, conversation).leaf
        tree.recompute(db, conversation, leaf if leaf in depths else previous)


def _open(damaged: Path) -> Transaction:
    source = file.connect(damaged, "mode=ro")
    source.execute("PRAGMA writable_schema = ON")  # or a file that was cut short is refused whole
    return source


def _copy_table(source: Transaction, db: Transaction, table: str, message_keys: dict[int, int]) -> None:
    """A row's `key` may be another row's in the backup, so it is given a new one."""
    columns = db.column("SELECT name FROM pragma_table_info(?) WHERE name != 'key'", table)
    to_messages = db.column("""SELECT "from" FROM pragma_foreign_key_list(?) WHERE "table" = 'messages'""", table)
    sql = f"""
        INSERT INTO {table} ({", ".join(columns)}) VALUES (:{", :".join(columns)})
        ON CONFLICT DO UPDATE SET ({", ".join(columns)}) = (excluded.{", excluded.".join(columns)})
        WHERE {_IS_NEWER.get(table, "true")}
    """
    for row in _readable_rows(source, table):
        with suppress(sqlite3.IntegrityError, KeyError):
            values = dict(row) | {name: message_keys[row[name]] for name in to_messages}
            if _has_valid_json(db, values):
                db.execute(sql, values)
            if table == "messages":
                find = "SELECT key FROM messages WHERE conversation = ? AND id = ?"
                if key := db.one(find, row["conversation"], row["id"]):
                    message_keys[row["key"]] = key


def _has_valid_json(db: Transaction, row: dict[str, object]) -> bool:
    names = (_JSON & row.keys()) - ({"document"} if "vectors" in row else set())  # a passage's is an id
    return all(row[name] is None or db.one("SELECT json_valid(?)", row[name]) for name in names)


def _readable_rows(source: Transaction, table: str) -> Iterator[sqlite3.Row]:
    """One at a time, since a scan ends at the first bad page."""
    sql = f"SELECT rowid AS position, * FROM {table} NOT INDEXED WHERE rowid >= ? ORDER BY rowid LIMIT 1"
    position = failures = 0
    while failures < MAX_UNREADABLE_ROWS:
        try:
            row = source.execute(sql, (position,)).fetchone()
        except (sqlite3.DatabaseError, OverflowError):
            position, failures = position + 1, failures + 1
            continue
        if not row:
            return
        position, failures = max(position, row["position"]) + 1, 0
        yield row
