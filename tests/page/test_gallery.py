"""A large library: finding, ordering and changing many cards at once."""

import zipfile

from playwright.sync_api import expect

from tests.page.cards import card, png
from tests.page.driver import SMALL_PHONE, look
from tests.page.test_scenes import empty_library  # noqa: F401
from tests.roleplay.test_files import zipped


def stock(server, count):
    cards = {f"{n}.json": card(f"Card {n:03}", tags=[("Even", "odd")[n % 2], f"t{n % 15}"]) for n in range(count)}
    server.api.post("/import", data=zipped(cards))


def test_cards_are_narrowed_starred_and_changed_by_the_dozen(server, tab):
    stock(server, 130)
    names = tab.go("/characters").page.get_by_role("list", name="Characters").locator("strong")
    expect(names).to_have_count(60)
    tab.button("Show more").scroll_into_view_if_needed()
    expect(names.nth(119)).to_be_attached()
    tab.button("odd").click()
    tab.button("All tags").click()
    tab.dialog.get_by_role("searchbox").fill("T14")
    tab.button("t14", tab.dialog).click()
    look(tab, "tags")
    tab.button("Close").click()
    tab.page.get_by_label("Order").select_option("Newest")
    expect(names).to_have_text(["Card 119", "Card 089", "Card 059", "Card 029"])

    tab.button("Select").click()
    tab.page.get_by_role("checkbox", name="Card 119").click()
    tab.page.get_by_role("checkbox", name="Card 059").click(modifiers=["Shift"])
    tab.button("Add to favourites").click()
    expect(tab.button("Remove from favourites")).to_have_attribute("aria-disabled", "false")
    with tab.page.expect_download() as download:
        tab.button("Export as a ZIP").click()
    assert zipfile.ZipFile(download.value.path()).namelist() == ["Card 119.json", "Card 089.json", "Card 059.json"]
    tab.button("Change tags").click()
    tab.dialog.get_by_label("Add").fill("crew")
    tab.button("t14", tab.dialog).click()
    tab.button("Save").click()
    expect(names).to_have_text(["Card 029"])
    assert [each["tags"] for each in server.api.get("/characters", tag="crew")] == [["odd", "crew"]] * 3

    tab.button("t14").click()
    tab.button("Select all 65").click()
    tab.button("Favourites").click()  # what is not shown is not acted on
    tab.button("Delete the selected").click()
    expect(tab.dialog).to_contain_text("3 characters leave")
    tab.button("Delete").click()
    expect(names).to_have_count(0)
    left = [each["id"] for each in server.api.get("/characters")]
    server.api.call("DELETE", "/characters", {"ids": left})
    assert len(left) == 127


def test_a_star_set_here_gives_way_to_another_devices(server, tab):
    stock(server, 1)
    star = tab.go("/characters").button("Favourite: Card 000")
    star.click()
    expect(star).to_have_attribute("aria-pressed", "true")
    server.api.patch("/characters", {"ids": [server.api.get("/characters")[0]["id"]], "favourite": False})
    tab.page.get_by_role("searchbox").fill("Card")
    expect(star).to_have_attribute("aria-pressed", "false")


def test_a_card_has_its_scenes_and_its_pictures_on_a_phone(server, new_tab):
    stock(server, 2)
    tab = new_tab(**SMALL_PHONE).go("/characters")
    tab.button("Select").tap()
    tab.button("Select all 2").tap()
    look(tab, "selection")
    tab.button("Begin a scene with these").tap()
    expect(tab.title).to_have_text("Card 000, Card 001")
    tab.page.go_back()
    tab.choose("Expressions and assets", "Options for Card 001")
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Add expressions").tap()
    files = {"joy.png": png(), "fear.png": png(), "notes.png": b"Words"}
    chooser.value.set_files([{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files.items()])
    expect(tab.dialog.get_by_role("alert")).to_contain_text("notes.png is damaged")
    tab.button("Dismiss", tab.dialog).tap()
    tab.button("Delete fear").tap()
    tab.button("Delete").tap()
    expect(tab.dialog.get_by_role("listitem")).to_have_text(["joy"])
    expect(tab.dialog.locator(".thumb img")).to_have_js_property("naturalWidth", 40)
    look(tab, "assets")
    tab.button("Close").tap()
    tab.button("1 scene with Card 001").tap()
    tab.dialog.get_by_role("link", name="Card 000, Card 001").tap()
    expect(tab.page.get_by_role("group", name="Cast")).to_be_visible()
