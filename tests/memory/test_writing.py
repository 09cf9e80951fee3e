"""What the model is given to write a chapter or a title from."""

from contextlib import closing
from unittest.mock import Mock

import pytest

from fireside.chat.generation import titles
from fireside.chat.library_items import Character
from fireside.chat.memory import panel, writing
from fireside.chat.memory.planning import Job
from fireside.chat.prompt.builder import History
from fireside.chat.records import OWNER, Audience, CastMember, Message, Scene, Settings
from fireside.chat.roleplay import library, scenes
from fireside.chat.roleplay.prompt import with_scene
from fireside.chat.store import conversations, memory, tree
from fireside.chat.store.database import Database
from fireside.text.pipeline import Output

CONTEXT = 4096
FIRST, SECOND = "The eel welcomed a stranger to the weir.", "They talked of the weather until it was dark."


class Story:
    """A scene with an eel. A character is a token, and `ask` stands in for the model."""

    def __init__(self, database):
        self.database, self.ask = database, Mock(return_value=Output(finish_reason="stop"))
        self.model = Mock(**{"info.context": CONTEXT, "tokenizer.count": lambda text, _: len(text)})
        self.model.chat_format().with_reasoning().fixed_tokens = 8
        with database.write() as db:
            card = Character(name="Eel", first_mes="Welcome.", mes_example="Eel: I slew a dragon.")
            library.edit(db, OWNER, "character", "eel", card)
            conversations.create(db, OWNER, "story", "chat", "", Settings())
            scenes.set_scene(db, OWNER, "story", Scene(cast=(CastMember("eel"),)))

    def add(self, id, content, **fields):
        with self.database.write() as db:
            tree.add(db, "story", Message(id=id, role="user", content=content, created=1, **fields))

    def history(self, below=None):
        return with_scene(
            self.database, History.load(self.database, self.model, "story", below, ("eel",)), OWNER, Mock()
        )

    def write(self, position, *answers):
        """What the model was given each time, and the chapter that is stored."""
        self.ask.reset_mock()
        self.ask.side_effect = [Output(text=text, finish_reason="stop") for text in answers]
        assert writing.write_chapter(self.database, self.history(), self.history, Job(range(position, position + 1)))
        with self.database.read() as db:
            chapter = max(memory.entries(db, "story"), key=lambda each: each.seq)
        return [
            "".join(each.content for each in call.args[1]) + call.args[2] for call in self.ask.call_args_list
        ], chapter.text


@pytest.fixture
def story(tmp_path, monkeypatch):
    with closing(Database(tmp_path)) as database:
        story = Story(database)
        for module in (writing, titles):
            monkeypatch.setattr(module, "ask", story.ask)
        yield story


def test_a_cards_example_dialogue_is_not_summarised_as_part_of_the_story(story):
    (given,), _ = story.write(0, FIRST)
    assert ("dragon" in str(story.history().turns), "dragon" in given, "Welcome." in given) == (True, False, True)


def test_a_chapter_that_copies_an_earlier_one_is_written_again_without_it(story):
    story.add("a", "Fine day.")
    story.add("b", "Good night.")
    story.write(0, FIRST)
    (given,), chapter = story.write(1, SECOND)
    assert (FIRST in given, chapter) == (True, SECOND)
    given, chapter = story.write(2, f"User: {SECOND}", "They parted.")
    assert ([SECOND in each for each in given], chapter) == ([True, False], "They parted.")
    assert "Good night." in given[1]
    story.add("c", "Farewell.")
    assert story.write(3, "Farewell, farewell to you. " * 4, "She left.")[1] == "She left."


def test_a_message_longer_than_the_context_is_summarised_from_its_beginning_and_end(story):
    story.add("a", f"At dawn. {'On and on. ' * 900}At dusk.")
    (given,), _ = story.write(1, FIRST)
    assert ("At dawn." in given, "At dusk." in given) == (True, True)
    assert CONTEXT // 2 < len(given) < CONTEXT - story.ask.call_args.args[4]


def test_a_title_is_written_from_no_whisper_nor_a_fact_pinned_from_one(story):
    whisper = Audience(whisper=("eel", f"@{OWNER}"))
    with story.database.write() as db:
        db.execute("UPDATE messages SET hidden = 1")
    story.add("a", "I am the heir.", audience=whisper)
    story.add("b", "Fine day.")
    with story.database.write() as db:
        panel.pin(db, "story", (f"@{OWNER}",), panel.NewFact(id="heir", message="a"))
    history = story.history()
    assert "heir" in str(history.turns)
    assert "heir" in history.memory_text(0, 0)
    assert "heir" not in titles.title(history) + str(story.ask.call_args.args[1:])
    assert "Fine day." in str(story.ask.call_args.args[1:])
