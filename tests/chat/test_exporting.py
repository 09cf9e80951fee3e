import io
import zipfile
from pathlib import Path

from fireside.chat.records import OWNER, Settings
from fireside.chat.store import conversations
from fireside.chat.transfer.files import read_file
from fireside.chat.transfer.importing import import_file
from tests.support import history

SAMPLES = Path(__file__).parent / "samples"


def exported(database, name, format):
    (listing,) = import_file(database, OWNER, name, (SAMPLES / name).read_bytes()).imported
    return history.exported(database, format, listing.id)


def test_markdown_is_the_shown_branch(database):
    file = exported(database, "exui.json", "markdown")
    assert file.name == "Café talk.md"
    blocks = ["# Café talk", "## System", "Bo runs a café.", "## Ada", "Tea or coffee?", "## Bo", "Note: tea.\n"]
    assert file.data.decode() == "\n\n".join(blocks)


def test_sillytavern_reads_back_with_its_swipes_and_dates(database):
    file = exported(database, "sillytavern.jsonl", "sillytavern")
    (before,) = read_file(file.name, (SAMPLES / "sillytavern.jsonl").read_bytes()).conversations
    (after,) = read_file(file.name, file.data).conversations
    assert (after.messages, after.leaf, after.created) == (before.messages, before.leaf, before.created)


def test_titles_become_harmless_and_distinct_file_names(database):
    with database.write() as db:
        for id, title in enumerate(["../../etc/passwd", "a\0b\\c:d", "Same", "same", "..", "x" * 200]):
            conversations.create(db, OWNER, str(id), "chat", title, Settings())
    file = history.exported(database, "markdown")
    names = {name.lower() for name in zipfile.ZipFile(io.BytesIO(file.data)).namelist()}
    assert names == {"etc passwd.md", "a b c d.md", "same.md", "same [2].md", "untitled.md", "x" * 60 + ".md"}


def test_a_file_name_keeps_the_vowels_that_are_written_as_marks(database):
    with database.write() as db:
        conversations.create(db, OWNER, "a", "chat", "❤️ नमस्ते สวัสดี", Settings())
    assert history.exported(database, "markdown", "a").name == "नमस्ते สวัสดี.md"
