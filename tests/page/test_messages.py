import re

import pytest
from playwright.sync_api import expect

from tests.page.driver import ENDLESS
from tests.page.reciter import ASIDE, GREETING

TURNS = "First question", "First answer", "Second question", "Second answer"


def edit(tab, index, text, button):
    tab.button("Edit", tab.messages.nth(index)).click()
    tab.page.get_by_label("Edited message").fill(text)
    tab.button(button).click()


def step(tab, index, direction):
    tab.button(f"{direction} alternative", tab.messages.nth(index)).click()


def test_asking_again_makes_a_branch_and_the_old_one_stays_whole(tab):
    tab.open(*TURNS)
    edit(tab, 0, "Another question", "Save and resend")
    expect(tab.contents).to_have_text(["Another question", GREETING])
    step(tab, 0, "Previous")
    expect(tab.contents).to_have_text(list(TURNS))
    expect(tab.button("Previous alternative")).to_be_focused()
    step(tab, 0, "Next")
    expect(tab.contents).to_have_text(["Another question", GREETING])


def test_correcting_the_model_keeps_what_follows_and_the_original(tab):
    tab.open(*TURNS)
    edit(tab, 1, "A better answer", "Save")
    expect(tab.contents).to_have_text([TURNS[0], "A better answer", *TURNS[2:]])
    step(tab, 1, "Previous")
    expect(tab.contents.nth(1)).to_have_text(TURNS[1])


def test_any_reply_can_be_regenerated(tab):
    tab.open(*TURNS)
    tab.button("Regenerate", tab.messages.nth(1)).click()
    expect(tab.contents).to_have_text([TURNS[0], GREETING])
    expect(tab.last.get_by_role("group", name="Alternatives")).to_have_text("2 / 2")


def test_stepping_to_a_long_branch_keeps_the_reader_in_place(tab):
    tab.open(*[f"Turn {index}" for index in range(12)])
    edit(tab, 0, "A short branch", "Save and resend")
    expect(tab.contents).to_have_text(["A short branch", GREETING])
    tab.page.reload()
    step(tab, 0, "Previous")
    expect(tab.messages).to_have_count(12)
    expect(tab.contents.first).to_be_in_viewport()


def test_a_reply_that_was_cut_can_be_continued(tab):
    tab.open(settings={"sampling": {"max_tokens": 7}})
    cut = tab.ask("Hi").text_content()
    assert GREETING.startswith(cut.strip())
    assert cut != GREETING
    expect(tab.last).to_contain_text("Cut off at the reply length")
    tab.button("Continue").click()
    expect(tab.contents).to_have_text(["Hi", GREETING])


def test_a_reply_can_start_with_the_users_words(tab):
    tab.open(*TURNS[:2])
    tab.choose("Start it with my words", within=tab.last)
    tab.page.get_by_label("The reply’s first words").fill("Well now!")
    tab.button("Let the model go on").click()
    expect(tab.contents.last).to_have_text(f"Well now!{GREETING}")


def test_a_hidden_message_is_shown_but_left_out_of_the_prompt(tab):
    tab.open(*TURNS)
    tab.choose("Hide from the model", within=tab.messages.nth(2))
    expect(tab.messages.nth(2)).to_contain_text("Hidden from the model")
    tab.choose("Show the exact prompt", "Conversation options")
    expect(tab.dialog).to_contain_text("<|im_start|>user\nFirst question<|im_end|>")
    expect(tab.dialog).not_to_contain_text("Second question")


@pytest.mark.parametrize("index", [1, 3])
def test_deleting_can_be_undone(tab, index):
    tab.open(*TURNS)
    tab.choose("Delete", within=tab.messages.nth(index))
    expect(tab.contents).to_have_text([*TURNS[:index], *TURNS[index + 1 :]])
    tab.button("Undo").click()
    expect(tab.contents).to_have_text(list(TURNS))


def test_a_fork_takes_the_path_so_far_and_leaves_the_original(tab):
    tab.open(*TURNS)
    tab.choose("Fork from here", within=tab.messages.nth(1))
    expect(tab.contents).to_have_text(list(TURNS[:2]))
    tab.page.go_back()
    expect(tab.contents).to_have_text(list(TURNS))


def test_a_stopped_reply_keeps_its_text(tab):
    tab.open(settings=ENDLESS).send("Go on")
    expect(tab.last).to_contain_text("How a fire burns")
    tab.page.keyboard.press("Escape")
    expect(tab.last).to_contain_text("Stopped")
    assert tab.stored()[-1]["content"].startswith(GREETING)


def test_tokens_are_coloured_and_another_choice_makes_a_branch(tab):
    tab.go().button("Token probabilities").click()
    tab.ask("Hi")
    tokens = tab.last.locator(".token")
    expect(tab.last.locator(".tokens")).to_have_text(GREETING)
    doubtful, certain = (tokens.nth(n).evaluate("token => getComputedStyle(token).backgroundColor") for n in (0, 1))
    assert doubtful != certain

    tokens.first.click()
    choices = tab.page.get_by_role("menuitemradio")
    expect(choices.nth(0)).to_have_text(re.compile(r"Hell7\d%"))
    expect(choices.nth(1)).to_have_text(re.compile(r"Good2\d%"))
    choices.nth(1).click()
    expect(tab.last.locator(".tokens")).to_have_text(ASIDE)
    step(tab, 1, "Previous")
    expect(tab.last.locator(".tokens")).to_have_text(GREETING)

    tab.button("Token probabilities").click()
    expect(tokens).to_have_count(0)


def test_files_are_attached_with_their_token_counts(tab):
    tab.go()
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Attach files").click()
    chooser.value.set_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": "Oak, ash".encode("utf-16")})
    dropped = tab.page.evaluate_handle(
        """() => {
            const data = new DataTransfer();
            data.items.add(new File(["Birch"], "more.md"));
            data.items.add(new File([new Uint8Array([137, 80, 78, 71, 0, 0, 0, 13, 0, 1])], "photo.png"));
            return data;
        }"""
    )
    files = tab.page.get_by_role("list", name="Attached files").get_by_role("listitem")
    expect(files).to_have_count(1)
    tab.box.dispatch_event("drop", {"dataTransfer": dropped})
    expect(files).to_have_text(["notes.txt8 tokens", "more.md5 tokens"])
    expect(tab.alert).to_contain_text("photo.png")

    tab.button("Remove more.md").click()
    tab.ask("Which burns longer?")
    tab.messages.first.get_by_role("button", name="notes.txt").click()
    expect(tab.dialog).to_contain_text("Oak, ash")
    assert "Oak, ash" in tab.server.api.get(f"/conversations/{tab.id}/prompt")["text"]
