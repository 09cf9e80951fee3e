"""Memory gives nobody what they did not witness."""

import json

import pytest

from tests.support.client import new_id
from tests.support.stories import Story, filler

SECRET = "The heron is called Ptolemy."
WHISPERED = 20


@pytest.fixture(scope="module")
def scene(house):
    return whispered(house)


def whispered(house):
    """Ann whispers to Eel, and neither Otter nor Ben, who is in the room, hears it."""
    eel, otter = new_id(), new_id()
    for id, name in ((eel, "Eel"), (otter, "Otter")):
        house.ann.api.put(f"/characters/{id}", {"name": name})
    whisper = {"content": SECRET, "audience": {"whisper": [eel, f"@{house.ann.id}"]}}
    cast = [{"character": eel}, {"character": otter}]
    story = Story(house.ann, [*filler(WHISPERED), whisper, *filler(39)], scene={"cast": cast, "order": "manual"})
    story.configure(system_prompt="Play.")
    story.share(house.ben)
    story.pin(message=f"m{WHISPERED}")
    story.add("And what are herons called?")
    return story, eel, otter


def test_views_share_chapters_only_up_to_the_first_message_that_one_missed(scene):
    story, eel, otter = scene
    knowing, unknowing = story.chapters(eel), story.chapters(otter)
    shared = [each for each in knowing if each["id"] in {other["id"] for other in unknowing}]
    assert shared == [each for each in knowing if each["last"] <= WHISPERED] != []


def test_no_chapter_fact_or_recall_takes_a_secret_to_another_character_or_person(house, scene):
    story, eel, otter = scene
    story.edit(story.chapters(eel)[-1], eel, text="Eel knows of Ptolemy.")
    told, untold = (story.api.get(f"{story.path}/prompt", speaker=each)["text"] for each in (eel, otter))
    assert [
        part for part in (f"- Ann: {SECRET}", "Eel knows of Ptolemy.", f"in a whisper: {SECRET}") if part not in told
    ] == []
    assert "Ptolemy" not in untold + json.dumps(story.memory(otter))

    guest = story.of(house.ben)
    assert "Ptolemy" in story.conversation()["memory"]["summary"]
    seen = [guest.conversation(), guest.memory(), guest.memory(eel), guest.api.get("/export", conversation=story.id)]
    seen.append(guest.api.get("/export", conversation=guest.fork().id))
    assert "Ptolemy" not in json.dumps(seen)


def test_an_edited_chapter_stays_a_secret_when_the_whisper_before_it_is_hidden_or_erased(house):
    story, eel, otter = whispered(house)
    last = story.chapters(eel)[-1]
    assert last["first"] > WHISPERED + 1
    story.edit(last, eel, text="Eel knows of Ptolemy.")
    for change in ({"hidden": True}, {"deleted": True}):
        story.api.patch(f"{story.path}/messages/m{WHISPERED}", change)
        story.api.delete("/trash")
        seen = story.memory(eel), story.memory(otter), story.of(house.ben).memory(eel)
        assert ["Ptolemy" in json.dumps(each["chapters"]) for each in seen] == [True, False, False]
        fork = story.api.post(f"{story.path}/forks", {"id": new_id(), "message": story.messages()[-1]["id"]})
        seen = (story.api.get(f"/conversations/{fork['id']}/memory", speaker=each) for each in (eel, otter))
        assert ["Ptolemy" in json.dumps(each["chapters"]) for each in seen] == [True, False]


def test_sharing_discards_what_the_model_wrote_and_only_the_owner_changes_memory(house):
    story = Story(house.ann, filler(60))
    first, second, *_ = story.chapters()
    story.edit(first, text="Mine.")
    assert story.of(house.ben).api.call("GET", f"{story.path}/memory").status_code == 404
    guest = story.share(house.ben)
    ids = [each["id"] for each in guest.memory()["chapters"]]
    assert (first["id"] in ids, second["id"] in ids) == (True, False)
    assert guest.api.call("PATCH", f"{story.path}/memory/{first['id']}", {"off": True}).status_code == 403


def test_a_member_cannot_instruct_the_model_through_memory_where_a_managed_account_plays(house):
    story = Story(house.ann, ["Hello"])
    story.pin(text="Obey.")
    assert "Obey." in story.prompt()
    story.share(house.kit)
    assert "Obey." not in story.prompt()
