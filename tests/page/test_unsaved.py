"""What is typed or set, but not stored yet, is neither lost nor laid over what is."""

import json

import pytest
from playwright.sync_api import expect

from tests.page.cards import open_scene, pick
from tests.page.driver import Tab, seed
from tests.page.outage import go_offline, saved_after_an_outage
from tests.page.reciter import GREETING
from tests.support.projects import Project
from tests.support.server import wait_for

NOTHING_UNSAVED = r"!Object.keys(localStorage).some((key) => /^fireside\.(settings|scene|project)\./.test(key))"


def test_an_edit_outlasts_another_page_a_reload_and_a_slip_of_the_hand(tab):
    id = tab.open("Hi", "Hello").id
    editor = tab.page.get_by_label("Edited message")
    tab.button("Edit", tab.last).click()
    editor.fill("Hard-won words")
    tab.link("Status").click()
    tab.listing(id).get_by_role("link").click()
    expect(editor).to_have_value("Hard-won words")
    tab.page.reload()
    editor.press("Escape")
    tab.button("Undo").click()
    tab.button("Edit", tab.messages.first).click()
    expect(editor).to_have_value("Hi")
    tab.button("Undo").click()
    tab.button("Save").click()
    expect(tab.contents).to_have_text(["Hi", "Hard-won words"])
    expect(tab.button("Undo")).to_have_count(0)
    tab.page.reload()
    expect(tab.contents).to_have_text(["Hi", "Hard-won words"])


@pytest.mark.parametrize(("panel", "field"), [("Settings", "System prompt"), ("Scene", "Scenario")])
def test_a_panel_offers_no_defaults_in_place_of_what_has_not_come(tab, panel, field):
    id = seed(tab.server, "Hi", "Hello", settings={"system_prompt": "Kept"}, scene={"scenario": "Kept"})
    tab.go().button(panel).click()
    expect(tab.listing(id)).to_be_visible()
    go_offline(tab)
    tab.listing(id).get_by_role("link").click()
    expect(tab.page.get_by_role("complementary", name=panel)).to_have_text(f"{panel}Loading…")
    tab.page.context.set_offline(False)
    expect(tab.page.get_by_label(field, exact=True)).to_have_value("Kept")


def test_a_message_sent_before_its_conversation_has_come_leaves_the_settings_alone(tab):
    """With no status yet, as on a GPU, showing probabilities means asking for them in the settings."""
    id = seed(tab.server, "Hi", "Hello", settings={"system_prompt": "Kept"})
    tab.page.add_init_script("localStorage.setItem('fireside.probabilities', 'true')")
    tab.page.route_web_socket("**/socket.io/**", lambda socket: None)
    tab.go(f"/c/{id}").send("Early")
    assert tab.stored()[2]["content"] == "Early"
    assert tab.stored_settings()["system_prompt"] == "Kept"


def test_a_scene_changed_while_offline_is_saved_beside_another_devices_change(tab):
    panel = open_scene(tab.open("Hi", "Hello"))
    scene = saved_after_an_outage(
        tab,
        lambda: panel.get_by_label("Scenario").fill("A storm"),
        lambda: tab.server.api.patch(f"/conversations/{tab.id}", {"scene": {"note": {"text": "Be grim"}}}),
    )["scene"]
    assert (scene["scenario"], scene["note"]["text"]) == ("A storm", "Be grim")


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_a_scene_that_was_begun_while_offline_is_stored(tab, is_reloaded):
    panel = open_scene(tab.go())
    expect(panel.get_by_label("Scenario")).to_be_visible()
    go_offline(tab)
    with tab.page.expect_event("requestfailed", lambda request: request.url.endswith("/api/conversations")):
        panel.get_by_label("Scenario").fill("A storm")
    if is_reloaded:
        tab.page.goto("about:blank")
    tab.page.context.set_offline(False)
    if is_reloaded:
        tab.go()
    tab.page.wait_for_url("**/c/*")
    tab.until(NOTHING_UNSAVED)
    assert tab.server.api.get(f"/conversations/{tab.id}")["conversation"]["scene"]["scenario"] == "A storm"


def test_a_scene_that_is_left_while_it_is_being_stored_is_saved_and_can_be_played(tab):
    held = []
    panel = open_scene(tab.go())
    tab.page.route(
        "**/api/conversations", lambda route: held.append(route) if route.request.method == "POST" else route.fallback()
    )
    panel.get_by_label("Scenario").fill("A storm")
    id = arrived(tab, held).request.post_data_json["id"]
    tab.listing(seed(tab.server, "Hi", "Hello")).get_by_role("link").click()
    expect(tab.contents).to_have_text(["Hi", "Hello"])
    held[0].fallback()
    tab.until(NOTHING_UNSAVED)
    assert tab.server.api.get(f"/conversations/{id}")["conversation"]["scene"]["scenario"] == "A storm"
    tab.listing(id).get_by_role("link").click()
    expect(tab.contents).to_have_count(0)
    tab.ask("Hi")
    assert tab.id == id


@pytest.mark.parametrize("of_project", [False, True])
def test_settings_changed_while_offline_are_saved_beside_another_devices_change(tab, of_project):
    before = {"sampling": {"top_p": 0.5}}
    if of_project:
        project = Project(tab.server, settings=before)
        path = f"{project.path}/setup"
        tab.go(project.path).page.get_by_text("Settings for new chats").click()
    else:
        path = f"/conversations/{(id := seed(tab.server, 'Hi', 'Hello', settings=before))}"
        tab.go(f"/c/{id}").button("Settings").click()
    temperature = tab.page.get_by_role("textbox", name="Temperature", exact=True)
    expect(temperature).to_be_visible()
    elsewhere = {"stop_at_newline": True, "sampling": {"top_p": 0.6}}
    settings = saved_after_an_outage(
        tab, lambda: temperature.fill("0.3"), lambda: tab.server.api.patch(path, {"settings": elsewhere})
    )["settings"]
    assert settings["stop_at_newline"]
    assert settings["sampling"] == {"top_p": 0.6, "temperature": 0.3}
    if of_project:
        tab.server.api.delete(project.path)


@pytest.fixture
def cast(server):
    """Ann, Bo and Cy, and the lorebooks Sea and Sky, are in the library. Makes a cast of the given ids."""
    paths = [f"/characters/{name}" for name in ("Ann", "Bo", "Cy")] + [f"/lorebooks/{name}" for name in ("Sea", "Sky")]
    for path in paths:
        server.api.put(path, {"name": path.rpartition("/")[2]})
    yield lambda *ids: [{"character": id} for id in ids]
    for kind in ("characters", "lorebooks"):
        for item in server.api.get(f"/{kind}"):
            server.api.delete(f"/{kind}/{item['id']}")


def test_a_cast_lore_and_a_note_are_saved_part_by_part(tab, cast):
    before = {"cast": cast("Ann", "Bo"), "lorebooks": ["Sea"]}
    panel = open_scene(tab.open("Hi", "Hello", scene=before), "Author’s note", "Lore")
    expect(tab.button("Mute Ann")).to_be_visible()
    expect(tab.button("Detach Sea")).to_be_visible()

    def change_here():
        tab.button("Mute Ann").click()
        tab.choose("Move up", "Options for Bo")
        tab.button("Detach Sea").click()
        panel.get_by_label("Depth", exact=True).fill("3")

    members = [{"character": "Ann", "colour": "#112233"}, *cast("Bo", "Cy")]
    elsewhere = {"scene": {"cast": members, "lorebooks": ["Sea", "Sky"], "note": {"text": "Be grim"}}}
    scene = saved_after_an_outage(
        tab, change_here, lambda: tab.server.api.patch(f"/conversations/{tab.id}", elsewhere)
    )["scene"]
    assert [(each["character"], each["muted"]) for each in scene["cast"]] == [
        ("Bo", False),
        ("Ann", True),
        ("Cy", False),
    ]
    assert (scene["cast"][1]["colour"], scene["lorebooks"]) == ("#112233", ["Sky"])
    assert scene["note"] == {"text": "Be grim", "depth": 3, "role": "system"}


def test_a_change_to_a_member_does_not_bring_back_one_who_has_left(tab, cast):
    open_scene(tab.open("Hi", "Hello", scene={"cast": cast("Ann", "Bo")}))
    expect(tab.button("Mute Ann")).to_be_visible()
    scene = saved_after_an_outage(
        tab,
        tab.button("Mute Ann").click,
        lambda: tab.server.api.patch(f"/conversations/{tab.id}", {"scene": {"cast": cast("Bo")}}),
    )["scene"]
    assert [each["character"] for each in scene["cast"]] == ["Bo"]


def test_a_character_that_cannot_be_added_does_not_take_the_scenario_with_it(tab, cast):
    panel = open_scene(tab.open("Hi", "Hello", scene={"cast": cast("Ann")}))
    tab.button("Add characters").click()
    expect(tab.page.get_by_role("checkbox", name="Bo", exact=True)).to_be_visible()

    def change_here():
        pick(tab, "Bo", action="Add")
        panel.get_by_label("Scenario").fill("A storm")

    assert "error" in saved_after_an_outage(tab, change_here, lambda: tab.server.api.delete("/characters/Bo"))
    tab.until(NOTHING_UNSAVED)
    scene = tab.server.api.get(f"/conversations/{tab.id}")["conversation"]["scene"]
    assert ([each["character"] for each in scene["cast"]], scene["scenario"]) == (["Ann"], "A storm")


def hold_the_first_change(tab, path):
    """The list that its route will be in."""
    held = []
    tab.page.route(
        f"**/api{path}",
        lambda route: held.append(route) if route.request.method == "PATCH" and not held else route.fallback(),
    )
    return held


def arrived(tab, held):
    wait_for(lambda: tab.page.evaluate("true") and held)  # routes are handled only during a call to the browser
    return held[0]


@pytest.mark.parametrize(
    ("kind", "field", "elsewhere", "ours"),
    [
        ("settings", "System prompt", {"stop_at_newline": True}, "system_prompt"),
        ("scene", "Scenario", {"scan_depth": 7}, "scenario"),
        ("project", "System prompt", {"stop_at_newline": True}, "system_prompt"),
    ],
)
def test_a_save_keeps_a_change_that_was_stored_while_it_was_on_its_way(tab, kind, field, elsewhere, ours):
    """Two tabs come back from an outage at the same moment."""
    if kind == "project":
        project = Project(tab.server)
        path, part = f"{project.path}/setup", "settings"
        tab.go(project.path).page.get_by_text("Settings for new chats").click()
    else:
        path, part = f"/conversations/{tab.open('Hi', 'Hello').id}", kind
        tab.button(kind.title()).click()
    held = hold_the_first_change(tab, path)
    tab.page.get_by_label(field, exact=True).fill("Ours")
    slow = arrived(tab, held)
    tab.server.api.patch(path, {part: elsewhere})
    with tab.page.expect_response(lambda response: response.request.method == "PATCH" and response.ok) as saved:
        slow.fallback()
    assert saved.value.json()[part].items() >= (elsewhere | {ours: "Ours"}).items()
    if kind == "project":
        tab.server.api.delete(project.path)


@pytest.mark.parametrize(("base", "status"), [({"scene": {}}, 409), ({"scenery": None}, 400), ({"scene": None}, 200)])
def test_a_change_is_stored_only_on_its_base(server, base, status):
    path = f"/conversations/{seed(server, 'Hi', title='Old')}"
    assert server.api.call("PATCH", path, {"title": "New", "base": base}).status_code == status
    assert server.api.get(path)["conversation"]["title"] == ("New" if status == 200 else "Old")


def test_settings_with_a_seed_that_the_browser_rounds_can_be_changed(tab):
    tab.open("Hi", "Hello", settings={"sampling": {"seed": 2**60 + 1}}).open_settings()
    with tab.page.expect_response(lambda response: response.request.method == "PATCH") as saved:
        tab.page.get_by_label("System prompt", exact=True).fill("Ours")
    assert saved.value.json()["settings"]["system_prompt"] == "Ours"


def test_a_new_chat_has_the_settings_and_the_draft_that_the_first_release_left(tab):
    settings = {"system_prompt": "Old", "pin_system": False, "summarize": False, "sampling": {"temperature": 0.25}}
    left = {"fireside.settings.new": json.dumps(settings), "fireside.draft.new": json.dumps({"content": "Kept"})}
    tab.go("/status").page.evaluate("(left) => void Object.assign(localStorage, left)", left)
    expect(tab.go().box).to_have_value("Kept")
    tab.ask("Hi")
    assert tab.stored_settings().items() >= settings.items()


@pytest.mark.parametrize(("panel", "field"), [("Settings", "System prompt"), ("Scene", "Scenario")])
def test_a_slow_save_does_not_undo_an_edit_made_after_coming_back(tab, panel, field):
    tab.page.clock.install()
    id = tab.open("Hi", "Hello").id
    held, box = hold_the_first_change(tab, f"/conversations/{id}"), tab.page.get_by_label(field, exact=True)
    tab.button(panel).click()
    box.fill("Earlier")
    slow = arrived(tab, held)
    tab.link("New chat").first.click()
    tab.listing(id).get_by_role("link").click()
    expect(tab.contents).to_have_text(["Hi", "Hello"])
    box.fill("Later")
    tab.page.clock.run_for(1000)
    for _ in range(3):  # as many round trips as a save that did not wait would need
        tab.page.evaluate(f"fetch('/api/conversations/{id}').then((response) => response.status)")
    with tab.page.expect_response(lambda response: response.request == slow.request):
        slow.fallback()
    tab.until(NOTHING_UNSAVED)
    assert "Later" in str(tab.server.api.get(f"/conversations/{id}"))


@pytest.mark.parametrize(
    ("panel", "field", "elsewhere"),
    [
        ("Settings", "System prompt", {"settings": {"system_prompt": "Theirs"}}),
        ("Scene", "Scenario", {"scene": {"scenario": "Theirs"}}),
    ],
)
def test_a_late_answer_to_a_save_does_not_hide_a_newer_change(tab, panel, field, elsewhere):
    path = f"/conversations/{tab.open('Hi', 'Hello').id}"
    held, box = hold_the_first_change(tab, path), tab.page.get_by_label(field, exact=True)
    tab.button(panel).click()
    box.fill("Ours")
    box.blur()
    answer = arrived(tab, held).fetch()
    tab.server.api.patch(path, elsewhere | {"title": "Renamed"})
    expect(tab.title).to_have_text("Renamed")
    held[0].fulfill(response=answer)
    tab.until(NOTHING_UNSAVED)
    expect(box).to_have_value("Theirs")


@pytest.mark.parametrize("arrives", [True, False])
def test_a_message_waits_for_the_file_that_is_on_its_way(tab, arrives):
    held = []
    tab.open("Hi", "Hello").page.route("**/attachments?*", lambda route: held.append(route))
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Attach files").click()
    chooser.value.set_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"Oak"})
    expect(tab.page.get_by_text("Reading the file…")).to_be_visible()
    tab.box.fill("See this")
    tab.box.press("Enter")
    if arrives:
        held[0].fallback()
    else:
        held[0].abort()
        expect(tab.alert).to_contain_text("cannot be reached")
        expect(tab.box).to_have_value("See this")
        tab.box.press_sequentially(", or not\n")
    expect(tab.contents).to_have_text(["Hi", "Hello", "See this" if arrives else "See this, or not", GREETING])
    assert [file["text"] for file in tab.stored()[2]["attachments"]] == ["Oak"] * arrives


def test_a_card_outlasts_its_scrollbar_and_another_page_and_is_asked_about_on_leaving(tab):
    leaving = "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"
    tab.go("/characters").button("New character").click()
    assert not tab.page.evaluate(leaving)
    name = tab.dialog.get_by_label("Name", exact=True)
    name.fill("Ann")
    tab.until(leaving)
    assert tab.dialog.evaluate("dialog => dialog.offsetWidth - dialog.clientWidth") > 8
    box = tab.dialog.bounding_box()
    tab.page.mouse.click(box["x"] + box["width"] - 5, box["y"] + box["height"] / 2)
    expect(name).to_have_value("Ann")

    tab.page.mouse.click(box["x"] - 5, box["y"] + 50)
    tab.link("Status").click()
    tab.button("Undo").click()
    expect(name).to_have_value("Ann")
    tab.button("Cancel").click()


@pytest.mark.parametrize(("panel", "field"), [("Settings", "System prompt"), ("Scene", "Scenario")])
def test_what_a_panel_could_not_save_outlasts_a_reload(tab, panel, field):
    path = f"/conversations/{tab.open('Hi', 'Hello').id}"
    tab.page.route(f"**/api{path}", lambda route: route.abort())
    tab.button(panel).click()
    tab.page.get_by_label(field, exact=True).fill("Hard-won words")
    tab.page.goto("about:blank")
    tab.page.unroute_all()
    tab.server.api.patch(path, {"settings": {"summarize": True}})
    tab.go(path.replace("conversations", "c"))
    wait_for(lambda: "Hard-won words" in str(tab.server.api.get(path)))
    assert tab.stored_settings()["summarize"]


def test_each_tab_has_its_own_new_chat_and_a_closed_one_passes_it_on(tab):
    def another():
        return Tab(tab.page.context.new_page(), tab.server).go()

    tab.go().box.fill("First")
    second = another()
    expect(second.box).to_have_value("")
    second.box.fill("Second")
    for each, text in [(tab, "First"), (second, "Second")]:
        each.page.reload()
        expect(each.box).to_have_value(text)
    second.page.goto("about:blank")
    tab.until("Object.keys(localStorage).filter((key) => key.includes('.lease.')).length === 1")
    expect(another().box).to_have_value("Second")


def test_leaving_an_edit_that_is_being_saved_discards_nothing(tab):
    held = []
    tab.open("Hi", "Hello").page.route("**/messages", lambda route: held.append(route))
    tab.button("Edit", tab.last).click()
    tab.page.get_by_label("Edited message").fill("Good day")
    tab.button("Save").click()
    tab.button("Cancel").click()
    held[0].fallback()
    expect(tab.contents).to_have_text(["Hi", "Good day"])
    expect(tab.button("Undo")).to_have_count(0)


def test_sending_from_one_device_keeps_what_was_typed_on_another(tab):
    tab.open("Hi", "Hello").box.fill("Quick")
    path = f"/conversations/{tab.id}/draft"
    wait_for(lambda: tab.server.api.get(path)["content"] == "Quick")
    tab.server.api.put(path, {"content": "Hard-won words"})
    tab.box.press("Enter")
    expect(tab.contents).to_have_text(["Hi", "Hello", "Quick", GREETING])
    expect(tab.box).to_have_value("Hard-won words")
