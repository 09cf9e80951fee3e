"""Old turns are recalled by meaning, with the real embedding model."""

from tests.faults.stored import column
from tests.support.server import wait_for
from tests.support.stories import Story, filler

FACT = "I buried the coins beneath the pear tree."


def test_a_turn_is_recalled_in_other_words_and_its_vectors_go_with_it(house):
    story = Story(house.ann, [*filler(4), f"It rained all through the long afternoon. {FACT}", *filler(70)])
    story.add("Where was my money hidden?")
    wait_for(lambda: FACT in story.prompt(), 180)
    counting = f"SELECT count(*) FROM message_vectors WHERE conversation = '{story.id}'"
    assert column(house.data_folder / "fireside.db", counting) != [0]
    story.api.delete(story.path)
    assert column(house.data_folder / "fireside.db", counting) == [0]
