"""What leaves the window is summarised, on the branch where it was said."""

import json

from tests.page.reciter import GREETING
from tests.support.client import Chat, new_id
from tests.support.server import wait_for
from tests.support.stories import SCRAP, Story, filler


def ids(chapters):
    return [each["id"] for each in chapters]


def is_on_disk(house, word):
    return any(word in path.read_bytes() for path in house.data_folder.glob("fireside.db*"))


def test_memory_is_on_unless_it_is_turned_off(house):
    assert house.ann.api.post("/conversations", {"id": new_id()})["settings"]["summarize"]


def test_chapters_cover_all_that_was_dropped_and_the_oldest_are_the_longest(house):
    story = Story(house.ann, filler(240))
    chapters, prompt = story.chapters(), story.prompt()
    assert [each["first"] for each in chapters] == [1, *(each["last"] + 1 for each in chapters[:-1])]
    dropped = story.message(story.conversation()["memory"]["start"])["depth"]
    assert 210 < dropped <= chapters[-1]["last"] + SCRAP
    lengths = [each["last"] - each["first"] + 1 for each in chapters]
    assert len(chapters) < 10
    assert lengths[0] > 1.5 * lengths[-1]
    assert {each["standing"] for each in chapters} == {"given"}
    summary = "\n\n".join([GREETING] * len(chapters))
    assert f"Summary of the earlier conversation:\n{summary}<" in prompt
    wait_for(lambda: story.conversation()["memory"]["summary"] == summary)


def test_the_system_message_changes_only_when_the_window_steps(house):
    story = Story(house.ann, filler(130))
    story.chapters()
    openings = {}
    for text in (each * 3 for each in filler(14)):
        wait_for(lambda: story.memory()["unsummarised"] <= SCRAP)
        reply = story.ask(text)
        shown = story.api.get(f"{story.path}/prompt", message=reply["id"])
        assert not shown["changed"]
        opening = shown["text"].partition("<|im_end|>")[0]
        assert openings.setdefault((reply["prompt"]["start"], reply["prompt"]["edition"]), opening) == opening
    assert len(openings) > 2


def test_an_edit_sets_apart_the_chapters_from_there_on_and_going_back_finds_them(house):
    story = Story(house.ann, filler(60))
    first, second, *later = before = story.chapters()
    edited = story.add("It was otherwise.", replaces=second["message"], keep_later=True)
    assert not set(ids([second, *later])) & set(ids(story.memory()["chapters"]))
    after = story.chapters()
    assert (after[0], after[1]["message"]) == (first, edited)
    story.change(select=second["message"])
    assert ids(story.chapters()) == ids(before)


def test_a_persons_chapter_outlasts_folding_and_changes_elsewhere(house):
    story = Story(house.ann, filler(60))
    first, second, *_ = story.chapters()
    story.edit(second, text="They crossed the ford.")
    story.api.patch(f"{story.path}/messages/{first['message']}", {"deleted": True})
    assert "They crossed the ford." in story.prompt()
    for text in filler(40):
        story.add(text * 4)
    wait_for(lambda: story.chapters()[-1]["last"] > 85)
    (kept,) = (each for each in story.chapters() if each["edited"])
    assert (kept["id"], kept["text"], kept["standing"]) == (second["id"], "They crossed the ford.", "given")
    assert "They crossed the ford." in story.prompt()


def test_a_persons_chapter_is_kept_but_not_given_once_its_own_message_changes(house):
    story = Story(house.ann, filler(44))
    first = story.chapters()[0]
    story.edit(first, text="The miller lied.")
    story.api.patch(f"{story.path}/messages/m2", {"deleted": True})
    assert "miller" not in story.prompt()
    (aside,) = (each for each in story.chapters() if each["standing"] == "outdated")
    assert aside["text"] == "The miller lied."
    story.edit(aside, text="The miller kept silent.")
    assert "The miller kept silent." in story.prompt()
    assert [each["id"] for each in story.chapters() if each["first"] == 1] == [first["id"]]


def test_a_chapter_is_turned_off_rewritten_and_deleted(house):
    story = Story(house.ann, filler(44))
    first = story.chapters()[0]
    story.edit(first, text="Owls.")
    story.edit(first, off=True)
    assert ("Owls." in story.prompt(), story.chapters()[0]["standing"]) == (False, "off")
    story.api.post(f"{story.path}/memory/{first['id']}/rewrite")
    again = story.chapters()[0]
    assert again["text"] != "Owls."
    assert again | {"text": ""} == first | {"text": ""}
    story.api.delete(f"{story.path}/memory/{first['id']}")
    afresh = wait_for(lambda: (chapter := story.chapters()[0])["first"] == 1 and chapter)
    assert afresh["id"] != first["id"]


def test_the_summary_stands_for_all_that_was_dropped(house):
    story = Story(house.ann, filler(44))
    story.chapters()
    assert story.change(summary="All was well.")["memory"]["summary"] == "All was well."
    assert "conversation:\nAll was well." in story.prompt()
    story.configure(summarize=False)
    assert "conversation:" not in story.prompt()


def test_facts_are_given_at_once_and_follow_their_message(house):
    story = Story(house.ann, ["The gate is green.", "So it is."])
    typed, pinned = story.pin(text=" Ann is ten. "), story.pin(message="m0")
    assert "Facts to keep in mind:\n- Ann is ten.\n- The gate is green.<" in story.prompt()
    story.edit(typed, off=True)
    story.add("The gate is red.", replaces="m0")
    assert "Facts" not in story.prompt()
    assert [each["standing"] for each in story.memory()["facts"]] == ["off", "outdated"]
    story.api.delete(f"{story.path}/memory/{pinned['id']}")
    story.edit(typed, text="Long. " * 300, off=False)
    assert ("Long." in story.prompt(), story.memory()["facts"][0]["standing"]) == (False, "crowded")


def test_a_temporary_chat_has_memory_and_stores_none_of_it(house):
    chat = Chat(house.ann, temporary=True, summarize=True)
    chat.api.post(f"{chat.path}/memory", {"id": "a", "text": "Its name is wvkjxqz."})
    for text in filler(12):
        chat.add(text * 4)
    wait_for(lambda: GREETING in chat.prompt())
    assert "wvkjxqz" in chat.prompt()
    assert not is_on_disk(house, b"wvkjxqz")


def test_bad_requests_say_what_is_wrong(house):
    story, notepad = Story(house.ann, ["Hello", {"content": "Psst", "hidden": True}]), Chat(house.ann, kind="notepad")
    fact = story.pin(text="A fact")
    for method, path, body, status, words in [
        ("POST", f"{story.path}/memory", {"id": "a", "text": " "}, 400, "empty"),
        ("POST", f"{story.path}/memory", {"id": "a", "message": "m1"}, 409, "that the model is given"),
        ("POST", f"{story.path}/memory", {"id": "a", "message": "m9"}, 404, "no such message"),
        ("POST", f"{notepad.path}/memory", {"id": "a", "text": "A"}, 409, "notepad"),
        ("PATCH", f"{story.path}/memory/none", {"off": True}, 404, "no such chapter"),
        ("POST", f"{story.path}/memory/{fact['id']}/rewrite", None, 409, "Only a chapter"),
    ]:
        response = story.api.call(method, path, body)
        assert (response.status_code, words in response.text) == (status, True), response.text


def test_a_fork_and_an_export_bring_the_memory_along(house):
    story = Story(house.ann, filler(60))
    story.edit(story.chapters()[1], text="They crossed the ford.")
    story.pin(message="m3")
    chapters, prompt = story.chapters(), story.prompt()
    assert story.fork().prompt() == prompt
    assert "crossed the ford" not in json.dumps(story.api.get("/export", conversation=story.fork(message="m4").id))

    theirs = story.of(house.ben)
    theirs.id = house.ben.api.post("/import", story.api.get("/export", conversation=story.id))["imported"][0]["id"]
    theirs.path = f"/conversations/{theirs.id}"
    assert ids(theirs.chapters()[:2]) == ids(chapters[:2])
    assert theirs.memory()["facts"] == story.memory()["facts"]


def test_a_new_scene_has_the_old_one_only_as_memory(house):
    said = ["The heron is called Ptolemy.", *filler(43)]
    old = Story(house.ann, said)
    old.edit(old.chapters()[0], text="They found a bird.")
    new = old.fork(new_scene=True)
    assert new.conversation()["title"].startswith("Story (continued")
    wait_for(lambda: new.chapters()[-1]["last"] == len(said))
    new.ask("What is the heron called?")
    prompt = new.prompt()
    assert "They found a bird." in prompt
    assert "User: The heron is called Ptolemy." in prompt
    assert f"{said[-1]}<|im_end|>" not in prompt.replace(f": {said[-1]}", "")
    assert "* * *" not in prompt


def test_nothing_made_from_an_erased_message_stays_on_disk(house):
    story = Story(house.ben, [*filler(24), "The password is zqxjkvw.", *filler(35)])
    before = story.chapters()
    story.pin(message="m24")
    story.api.patch(f"{story.path}/messages/m24", {"deleted": True})
    story.api.delete("/trash")
    left = story.api.get("/export", conversation=story.id)["conversations"][0]["remembered"]
    assert [each["id"] for each in before if each["id"] in ids(left)] == [
        each["id"] for each in before if each["last"] < 25
    ]
    assert before[0]["id"] in ids(left)
    wait_for(lambda: not is_on_disk(house, b"zqxjkvw"))
