"""Pictures in the page, with a real model that sees and with one that does not."""

import re
from pathlib import Path

from matplotlib import cbook
from playwright.sync_api import expect

from tests.page.driver import DESKTOP, PHONE, look
from tests.support.server import Server
from tests.support.vision import blotches, file_of

PORTRAIT = Path(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))  # a woman in uniform, before a flag
GREEDY = {"sampling": {"temperature": 0, "max_tokens": 40}}

HAND_OVER = """(target, [way, name, bytes]) => {
    const held = new DataTransfer(), usual = { bubbles: true, cancelable: true };
    held.items.add(new File([new Uint8Array(bytes)], name));
    target.dispatchEvent(way === "paste"
        ? new ClipboardEvent(way, { ...usual, clipboardData: held })
        : new DragEvent(way, { ...usual, dataTransfer: held }));
}"""


def hand_over(tab, way, name, data):
    tab.box.evaluate(HAND_OVER, [way, name, list(data)])


def test_smolvlm_describes_a_photo_and_answers_again_from_the_cache(new_tab, smolvlm, tmp_path):
    with Server(tmp_path, smolvlm) as server:
        for screen in DESKTOP, PHONE:
            tab = new_tab(**screen)
            tab.server = server
            tab.open(settings=GREEDY)
            if screen is DESKTOP:
                hand_over(tab, "paste", "portrait.jpg", PORTRAIT.read_bytes())
            else:
                with tab.page.expect_file_chooser() as chooser:
                    tab.button("Take a photo").click()
                assert chooser.value.element.get_attribute("capture") == "environment"
                chooser.value.set_files({"name": "portrait.jpg", "mimeType": "", "buffer": PORTRAIT.read_bytes()})
            tab.box.fill("Describe this photo.")
            look(tab, "picture-draft", tab.button("Remove portrait.jpg"))
            tab.button("Send").click()
            expect(tab.last).to_contain_text(re.compile("uniform|military|officer"), timeout=240_000)
            tab.finished()
            expect(tab.ask("Which country's flag is behind her?")).to_contain_text(
                re.compile("United States|America|USA")
            )
            first, second = (message["usage"] for message in tab.stored() if message["usage"])
            assert second["cached_tokens"] >= first["prompt_tokens"] > 17 * 64

            picture = tab.messages.first.get_by_role("img", name="portrait.jpg")
            assert picture.evaluate("picture => picture.naturalWidth") == 512
            look(tab, "picture-chat")
            picture.click()
            look(tab, "picture-large", tab.dialog.get_by_role("img", name="portrait.jpg"))
        assert first["cached_tokens"] > 17 * 64  # the phone's, in another conversation


def test_a_text_only_model_says_so_before_sending_and_the_draft_stays(new_tab):
    tab = new_tab(**PHONE).go()
    tab.box.fill("What is this?")
    hand_over(tab, "drop", "wide.png", file_of(blotches(300, 20)))
    hand_over(tab, "drop", "cut.png", file_of(blotches(300, 200))[:99])
    expect(tab.page.get_by_text("cut.png is damaged")).to_be_visible()
    look(tab, "picture-unseen", tab.page.get_by_text("cannot see pictures"))
    expect(tab.button("Send")).to_be_disabled()
    expect(tab.button("Take a photo")).to_have_count(0)
    tab.box.press("Control+Enter")
    tab.page.reload()
    expect(tab.box).to_have_value("What is this?")
    expect(tab.messages).to_have_count(0)
    tab.button("Remove wide.png").click()
    expect(tab.button("Send")).to_be_enabled()
