"""Every page and its dialogs, by keyboard alone and under all of axe's rules."""

import pytest
from playwright.sync_api import expect

from tests.page.driver import seed
from tests.page.keyboard import check, choose, tab_through, visit_dialog
from tests.support.client import new_id

# As a link does. A reload would also have to load axe again.
NAVIGATE = "(path) => { history.pushState(null, '', path); dispatchEvent(new PopStateEvent('popstate')); }"


@pytest.fixture
def person(house):
    """An administrator whose sidebar is empty, so that there is little to pass.

    They are not removed afterwards: that reloads their page, and a profile that is closed just then may never close.
    """
    return house.appoint(house.newcomer(), "administrator")


def test_a_control_that_tab_skips_or_does_not_mark_is_noticed(tab):
    for control in ("<button tabindex=-1>", "<button style='outline: 0'>", "<a href=# style='opacity: 0'>"):
        tab.page.set_content(f"<button>One</button>{control}Two")
        with pytest.raises(AssertionError):
            tab_through(tab)


def test_the_sidebars_dialogs(visit, person):
    tab = visit("/", person)
    check(tab, "welcome", tab.box)
    for item in ("New project", "Import and export", "Appearance", "Keyboard shortcuts"):
        visit_dialog(tab, tab.button("Tools"), item)
    visit_dialog(tab, tab.button("Search"))


def test_the_pages_and_their_dialogs(visit, house, person):
    other = house.newcomer().name
    person.api.post("/projects", {"id": "garden", "name": "Garden"})
    seed(person, "Old", title="Old", trashed=True)
    tab = visit("/", person)
    tab.button("Hide the sidebar").press("Enter")
    for path, dialogs in {
        "/account": [("Change password",), ("New key",)],
        "/people": [("Invite",), *((f"Options for {other}", item) for item in ("Role and limits", "Reset password"))],
        "/models": [("Options",)],
        "/projects/garden": [("Project options", "Delete the project")],
        "/trash": [("Empty the trash",)],
        "/personas": [("New persona",)],
        "/about": [("Add a fact",)],
        "/archive": [],
        "/status": [],
        "/tools": [],
        f"/c/{seed(person, kind='notepad')}": [],
    }.items():
        tab.page.evaluate(NAVIGATE, path)
        expect(tab.page.get_by_text("Loading…")).to_have_count(0)
        check(tab, path.split("/")[1], tab.title)
        for opener, *item in dialogs:
            visit_dialog(tab, tab.button(opener), *item)


def test_a_scene_and_its_dialogs(visit, person):
    scene = person.api.post("/starter", {"id": new_id()})["id"]
    tab = visit(f"/c/{scene}", person)
    tab.button("Hide the sidebar").press("Enter")
    tab.box.press_sequentially("Hello\n")
    expect(tab.page.locator("article.assistant")).not_to_have_count(1)
    tab.until("!document.querySelector('.stop, [aria-busy=true]')")
    check(tab, "stage", tab.page.locator(".figure img"))
    for item in ("Move to a project", "Show the exact prompt", "Memory", "Voice"):
        visit_dialog(tab, tab.button("Conversation options"), item)
    visit_dialog(tab, tab.button("More", tab.messages.first), "Who witnessed this")
    for name in ("Share", "Let the scene run"):
        visit_dialog(tab, tab.button(name))
    for name in ("Steer", "1 / 5"):
        visit_dialog(tab, tab.button(name, tab.messages.first))
    visit_dialog(tab, tab.page.get_by_role("button", name="Context:"))
    for panel, dialogs in {"Scene": ["Add characters", "Choose a background"], "Settings": ["New quick reply"]}.items():
        tab.button(panel).press("Enter")
        side = tab.page.get_by_role("complementary", name=panel)
        expect(side.locator("summary").first).to_be_visible()
        for fold in side.locator("summary").all():
            fold.press("Enter")
        check(tab, f"{panel}-panel", side)
        for name in dialogs:
            visit_dialog(tab, tab.button(name))
        tab.button(f"Close the {panel.lower()}").press("Enter")
        expect(tab.button(panel)).to_be_focused()


def test_the_library_and_its_dialogs(visit, person):
    person.api.post("/starter", {"id": new_id()})
    tab = visit("/characters", person)
    check(tab, "gallery", tab.button("Edit Odo"))
    for name in ("Edit Odo", "1 scene with Odo"):
        visit_dialog(tab, tab.button(name))
    visit_dialog(tab, tab.button("Options for Odo"), "Expressions and assets")
    tab.button("Select").press("Enter")
    tab.page.get_by_role("checkbox", name="Pip").press("Space")
    for name in ("Change tags", "Delete the selected"):
        visit_dialog(tab, tab.button(name))
    tab.button("Stop selecting").press("Enter")
    expect(tab.button("Select")).to_be_focused()
    choose(tab, tab.button("Options for Pip"), "Delete")
    tab.button("Delete").press("Enter")
    expect(tab.button("Edit Pip")).to_have_count(0)
