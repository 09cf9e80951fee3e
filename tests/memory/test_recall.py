"""Old turns that bear on the present one come back near the end of the prompt."""

from unittest.mock import Mock

import pytest

from fireside.chat.memory.query import query_for
from tests.sillytavern.files import script
from tests.support.server import wait_for
from tests.support.stories import Story, filler

HEADING = "Recalled from earlier in the conversation:"
SAID = [*filler(4), "The heron is called Ptolemy.", "I buried the coins beneath the pear tree.", *filler(44)]


def recalled(story, **query):
    return [each["text"] for each in story.api.get(f"{story.path}/prompt", **query)["recalled"]]


def test_words_recall_a_turn_for_one_reply_and_its_prompt_can_be_shown_again(house):
    story = Story(house.ann, SAID)
    story.chapters()
    wait_for(lambda: "recalled by their words alone" in house.output(), 180)
    reply = story.ask("And what are herons called?")
    story.ask("Which tree was it, then?")
    shown = story.api.get(f"{story.path}/prompt", message=reply["id"])
    assert not shown["changed"]
    assert shown["recalled"][0] == {"message": "m4", "name": "User", "text": SAID[4]}
    ending = f"{HEADING}\nUser: {SAID[4]}<|im_end|>\n<|im_start|>user\nAnd what are herons called?<|im_end|>\n"
    assert shown["text"].endswith(f"{ending}<|im_start|>assistant\n")
    assert recalled(story) == [SAID[5]]
    assert story.prompt().count(HEADING) == 1


def test_whoever_is_spoken_to_is_not_searched_for(house):
    said = [{"content": "Maren Holt, at your service. Maren!", "name": "Maren Holt"}, *SAID[1:]]
    story = Story(house.ann, said)
    story.add("Maren, herons?  Are they called anything, Maren Holt?")
    assert recalled(story) == [SAID[4]]
    story.add("Has anybody here seen Maren?")
    assert recalled(story) == [said[0]["content"]]


@pytest.mark.parametrize(
    ("draft", "questions"),
    [
        ("Where is Mrs. Long?", ""),
        (
            '*I sit down.* "Where is Mrs. Long?" I yawn. Why? Is the coach late?',
            "Where is Mrs. Long? Is the coach late?",
        ),
        ("我坐下了。我的马在哪里？", "我的马在哪里？"),
    ],
)
def test_a_turns_questions_are_also_searched_for_alone(draft, questions):
    assert query_for(Mock(messages=[]), draft) == (draft, questions)


def test_what_is_hidden_deleted_or_on_another_branch_is_not_recalled(house):
    story = Story(house.ann, SAID)
    story.add("And what are herons called?")
    for change in ("hidden", "deleted"):
        story.api.patch(f"{story.path}/messages/m4", {change: True})
        assert "Ptolemy" not in story.prompt()
        story.api.patch(f"{story.path}/messages/m4", {change: False})
        assert "Ptolemy" in story.prompt()
    story.add("The heron is called Hypatia.", replaces="m4", keep_later=True)
    assert recalled(story) == ["The heron is called Hypatia."]
    story.configure(summarize=False)
    assert "Hypatia" not in story.prompt()


def test_comments_and_what_a_script_takes_out_are_not_recalled(house):
    hiding = script("/Ptolemy/g", "something", placement=[1], promptOnly=True)
    card = {"name": "Eel", "description": "", "extensions": {"regex_scripts": [hiding]}}
    (eel,) = house.ann.api.post("/import", {"spec": "chara_card_v2", "data": card})["library"]
    said = ["The heron is called Ptolemy.{{comment: A heron called this is a clue.}}", *filler(44)]
    story = Story(house.ann, said, scene={"cast": [{"character": eel["id"]}], "order": "manual"})
    story.add("And what are herons called?")
    assert recalled(story) == ["The heron is called something."]
