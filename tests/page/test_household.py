"""An administrator and a managed member, each in a browser."""

from playwright.sync_api import expect

from tests.page.driver import PHONE, enter, look
from tests.support.client import Chat
from tests.support.server import wait_for


def make_link(tab):
    tab.button("Make the link").click()
    link = tab.dialog.locator("code").text_content()
    tab.button("Close").click()
    return link


def test_a_child_joins_plays_a_chosen_character_and_meets_the_limit(house, visit):
    card = {"name": "Wren", "description": "A ferry keeper.", "first_mes": "Step aboard."}
    giver = house.newcomer("Gil")
    giver.api.put("/characters/wren", card)
    gil = visit("/characters", giver, **PHONE)
    gil.choose("Offer to the house", "Options for Wren")
    expect(gil.page.get_by_text("Offered", exact=True)).to_be_visible()

    olive = visit("/people", house.owner)
    olive.button("Invite").click()
    olive.dialog.get_by_label("Role").select_option("Managed")
    kit = visit(make_link(olive), **PHONE)
    enter(kit, "Kim", "Join")
    olive.page.get_by_label("The house’s instructions").fill("Be gentle.")
    olive.button("Save").click()
    olive.choose("Role and limits", "Options for Kim")
    olive.dialog.get_by_label("Replies a day").fill("2")
    olive.dialog.get_by_label("Wren").check()
    look(olive, "manage")
    olive.button("Save", olive.dialog).click()
    expect(olive.dialog).to_have_count(0)

    kit.go("/characters")
    look(kit, "house-library", kit.page.get_by_text("From Gil"))
    expect(kit.button("Import")).to_have_count(0)
    kit.button("Chat with Wren").click()
    kit.ask("Hello")
    gil.choose("Withdraw from the house", "Options for Wren")
    expect(gil.page.get_by_text("Offered", exact=True)).to_have_count(0)
    kit.ask("Still there?")
    kit.box.fill("One more")
    kit.button("Send").click()
    expect(kit.alert).to_contain_text("You have had your replies for today")
    expect(kit.box).to_have_value("One more")
    look(kit.go("/account"), "managed-account", kit.page.get_by_text("Be gentle."))
    expect(kit.page.get_by_text("2 of 2 replies today")).to_be_visible()
    expect(kit.button("New key")).to_have_count(0)
    expect(olive.go("/people").page.get_by_text("2 of 2 replies today")).to_be_visible()

    gil.choose("Offer to the house", "Options for Wren")
    olive.go("/characters").button("Open Wren").click()
    olive.dialog.get_by_label("Name", exact=True).fill("My Wren")
    olive.button("Save as my copy").click()
    expect(olive.button("Edit My Wren")).to_be_visible()
    giver.api.delete("/characters/wren")
    expect(olive.button("Open Wren")).to_have_count(0)


def test_a_new_limit_keeps_what_was_chosen_elsewhere_meanwhile(house, visit):
    child, api = house.newcomer("Noor"), house.owner.api
    olive = visit("/people", house.owner)
    olive.choose("Role and limits", "Options for Noor")
    model = api.get(f"/people/{child.id}/choices")[0]
    api.patch(f"/people/{child.id}", {"role": "managed", "chosen": [model]})
    olive.dialog.get_by_label("Replies a day").fill("7")
    olive.button("Save", olive.dialog).click()
    expect(olive.dialog).to_have_count(0)
    account = child.api.get("/account")
    assert (account["role"], account["daily_limit"]) == ("managed", 7)
    assert [each["id"] for each in account["chosen"]] == [model["id"]]


def test_a_reset_link_is_announced_and_works_where_the_person_is_signed_in(house, visit):
    person = house.newcomer("Rae")
    Chat(person, title="Kept")
    olive, rae = visit("/people", house.owner, **PHONE), visit("/", person)
    olive.choose("Reset password", "Options for Rae")
    link = make_link(olive)
    look(rae, "reset-notice", rae.page.get_by_text("Olive made a link"))
    rae.button("I asked for it").click()
    path = link[link.index("/join") :]
    look(olive.go(path), "reset-wait", olive.page.get_by_text("Not here yet"))
    rae.go(path).page.get_by_label("New password").fill("a new password")
    rae.button("Set the password").click()
    expect(rae.dialog).to_contain_text("By a link from Olive")
    rae.button("OK").click()
    expect(rae.link("Kept")).to_be_visible()


def test_a_reset_link_that_comes_late_is_not_shown_as_another_persons(house, visit):
    slow, other, held = house.newcomer(), house.newcomer(), []
    olive = visit("/people", house.owner)
    olive.page.route("**/reset-links", lambda route: held.append(route), times=1)
    olive.choose("Reset password", f"Options for {slow.name}")
    olive.button("Make the link").click()
    olive.button("Close").click()
    olive.choose("Reset password", f"Options for {other.name}")
    olive.button("Make the link").click()
    held[0].fallback()
    secret = olive.dialog.locator("code").text_content().partition("#")[2]
    assert house.owner.api.post("/link-checks", {"secret": secret})["reset"]["name"] == other.name


def test_a_managed_member_uses_what_is_chosen_and_is_offered_nothing_that_is_refused(house, visit):
    kit, giver, refused = house.newcomer(secret=house.invite(role="managed")), house.newcomer("Hob"), []
    giver.api.put("/presets/calm", {"name": "Calm", "settings": {"system_prompt": "Obey.", "sampling": {"top_k": 7}}})
    giver.api.post("/projects", {"id": "recipes", "name": "Recipes"})
    giver.api.post("/collections/recipes/documents", {"name": "jam.txt", "text": "Boil the plums."})
    hob = visit("/projects/recipes", giver)
    hob.button("Offer to the house").click()
    expect(hob.button("Withdraw from the house")).to_be_visible()
    hob.go().open_settings()
    hob.settings.get_by_label("Preset", exact=True).select_option("Calm")
    hob.button("Offer to the house").click()
    expect(hob.button("Withdraw from the house")).to_be_visible()
    chosen = [{"kind": "preset", "id": "calm"}, {"kind": "collection", "id": "recipes"}]
    house.owner.api.patch(f"/people/{kit.id}", {"chosen": chosen})

    tab = visit("/", kit, **PHONE)
    tab.page.on("response", lambda answer: answer.status == 403 and refused.append(answer.url))
    tab.button("Show the sidebar").click()
    expect(tab.button("New notepad")).to_have_count(0)
    tab.choose("New project", "Tools")
    tab.page.get_by_role("textbox", name="Name").fill("Baking")
    tab.button("Save").click()
    tab.page.get_by_text("Other documents").click()
    tab.page.get_by_role("checkbox", name="Recipes").check()
    look(tab, "managed-project", tab.page.get_by_text("Other documents (1)"))
    tab.go().open_settings()
    tab.settings.get_by_label("Preset", exact=True).select_option("Calm (from Hob)")
    expect(tab.settings.get_by_label("System prompt", exact=True)).to_have_count(0)
    tab.page.keyboard.press("Escape")
    tab.ask("Hello")
    expect(tab.button("Edit", tab.last)).to_have_count(0)
    assert kit.api.get(f"/conversations/{tab.id}")["conversation"]["settings"]["sampling"] == {"top_k": 7}
    tab.go("/about").page.get_by_label("About me").fill("I like owls.")
    wait_for(lambda: kit.api.get("/profile")["about"])
    tab.go().button("Temporary chat").click()
    expect(tab.button("End chat")).to_be_visible()
    tab.ask("Hello")
    assert not refused
    for path in ("/presets/calm", "/projects/recipes"):
        giver.api.delete(path)
