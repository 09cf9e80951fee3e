import pytest
from playwright.sync_api import expect

from tests.page.cards import open_scene
from tests.page.driver import PHONE, look
from tests.sillytavern.folder import write
from tests.support.server import wait_for


@pytest.fixture(autouse=True)
def tidy(server):
    yield
    server.api.put("/scripts", {"scripts": []})
    for collection in ("presets", "characters", "personas", "lorebooks", "backgrounds"):
        for item in server.api.get(f"/{collection}"):
            server.api.delete(f"/{collection}/{item['id']}")


def test_a_folder_is_brought_in_and_its_presets_and_scripts_are_used_on_a_phone(tab, tmp_path):
    tab.go().choose("Import and export", "Tools")
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Import a folder").click()
    chooser.value.set_files(write(tmp_path / "default-user"))
    look(tab, "folder-import", tab.dialog.get_by_text("4 conversations, 2 lorebooks, 3 characters"))
    tab.page.set_viewport_size(PHONE["viewport"])
    listed = tab.server.api.get("/conversations", limit=10_000)  # it is old, and other tests have left newer ones
    tab.go(f"/c/{next(each['id'] for each in listed if each['title'] == 'Voyage')}")

    tab.open_settings("From SillyTavern")
    tab.settings.get_by_label("Instruct template").select_option(label="Hashes")
    tab.settings.get_by_label("Chat completion").select_option(label="Tidy")
    tab.settings.get_by_label("Use Off").check()
    look(tab, "story-presets")
    prompt = f"/conversations/{tab.id}/prompt"
    wait_for(lambda: "### Story:\nWrite plain prose." in tab.server.api.get(prompt)["text"])
    tab.page.keyboard.press("Escape")

    panel = open_scene(tab, "Regex scripts")
    tab.button("New script").click()
    panel.get_by_label("Find", exact=True).fill("/(Ahoy/")
    expect(panel.get_by_role("alert")).to_contain_text("not a valid pattern")
    panel.get_by_label("Find", exact=True).fill("/> (Ahoy)/")
    panel.get_by_label("Replace with").fill("<div><b>$1 from {{char}}</b></div>")
    expect(tab.contents.first.locator("div > b")).to_have_text("Ahoy from Ann")
    look(tab, "script-editor")
    assert tab.stored()[0]["content"] == "> Ahoy."


def test_changing_scripts_keeps_those_of_another_device(tab):
    api = tab.server.api

    def names():
        return [each["name"] for each in api.get("/scripts")]

    api.put("/scripts", {"scripts": [{"name": "Old"}]})
    tab.open("Hi")
    api.patch(f"/conversations/{tab.id}", {"scene": {"cast": []}})
    panel = open_scene(tab, "Regex scripts")
    tab.button("New script").click()
    wait_for(lambda: names() == ["Old", ""])
    api.put("/scripts", {"scripts": [*api.get("/scripts"), {"name": "Theirs"}]})
    panel.get_by_label("Script name").fill("Mine")
    wait_for(lambda: "Mine" in names())
    assert names() == ["Old", "Mine", "Theirs"]
    expect(panel.get_by_role("list", name="Regex scripts")).to_contain_text("Theirs")

    api.put("/scripts", {"scripts": [api.get("/scripts")[1], {"name": "Theirs, changed"}]})
    for name in ("Mine again", "Mine at last"):
        panel.get_by_label("Script name").fill(name)
        wait_for(lambda name=name: name in names())
        assert names() == [name, "Theirs, changed"]
    tab.button("Delete Mine at last").click()
    wait_for(lambda: names() == ["Theirs, changed"])
    tab.button("Undo").click()
    wait_for(lambda: names() == ["Mine at last", "Theirs, changed"])
