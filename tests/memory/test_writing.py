"""What the model is given to write a chapter from."""

from contextlib import closing
from unittest.mock import Mock

from fireside.chat.library_items import Character
from fireside.chat.memory import writing
from fireside.chat.memory.planning import Job
from fireside.chat.prompt.builder import History
from fireside.chat.records import OWNER, CastMember, Scene, Settings
from fireside.chat.roleplay import library, scenes
from fireside.chat.roleplay.prompt import with_scene
from fireside.chat.store import conversations
from fireside.chat.store.database import Database
from fireside.text.pipeline import Output


def test_a_cards_example_dialogue_is_not_summarised_as_part_of_the_story(tmp_path, monkeypatch):
    model, ask = (
        Mock(**{"info.context": 4096, "tokenizer.count.return_value": 9}),
        Mock(return_value=Output(finish_reason="stop")),
    )
    monkeypatch.setattr(writing, "ask", ask)
    with closing(Database(tmp_path)) as database:
        with database.write() as db:
            card = Character(name="Eel", first_mes="Welcome.", mes_example="Eel: I slew a dragon.")
            library.edit(db, OWNER, "character", "eel", card)
            conversations.create(db, OWNER, "story", "chat", "", Settings())
            scenes.set_scene(db, OWNER, "story", Scene(cast=(CastMember("eel"),)))
        history = with_scene(database, History.load(database, model, "story"), OWNER, Mock())
        writing.write_chapter(database, history, lambda _: history, Job(range(1)))
    given = str(ask.call_args.args[1])
    assert ("dragon" in str(history.turns), "dragon" in given, "Welcome." in given) == (True, False, True)
