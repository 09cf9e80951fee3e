"""Three people in three browser profiles, over plain HTTP at a host name that Chromium maps to loopback."""

import re
import secrets

from playwright.sync_api import expect

from tests.page.driver import ENDLESS, PHONE, enter, look, seed
from tests.support.client import Chat, new_id
from tests.support.people import PASSWORD

MARKUP = "<img src=x onerror=alert(1)>"


def test_plain_http_says_why_there_is_no_microphone(house, visit):
    tab = visit("/", house.owner, **PHONE)
    tab.button("Dictate").click()
    expect(tab.alert).to_contain_text(re.compile("only over HTTPS.*--tls-cert"))
    look(tab, "no-microphone")


def test_three_people_join_and_play_in_one_room(house, visit):
    secret = house.owner.api.post("/invitations", {"places": 2})["url"]
    olive, ann, ben = visit("/people", house.owner), visit(secret, **PHONE), visit(secret)
    assert not ann.page.evaluate("isSecureContext")
    expect(ann.button("Join")).to_be_visible()
    look(ann, "join")
    enter(ann, "Ann", "Join")
    enter(ben, "olive", "Join")
    expect(ben.alert).to_contain_text("Someone here has that name")
    enter(ben, MARKUP, "Join")
    expect(ann.box).to_be_visible()
    expect(ben.link("Status")).to_be_visible()
    expect(ben.link("Models")).to_have_count(0)

    olive.link("New chat").click()
    olive.ask("Shall we begin?")
    olive.button("Share").click()
    olive.dialog.get_by_label("Ann").select_option("Plays")
    olive.dialog.get_by_label(MARKUP).select_option("Plays")
    olive.dialog.get_by_label("The model answers").select_option("After every player")
    ben.listing(olive.id).get_by_role("link").click()
    ann.go(f"/c/{olive.id}")
    expect(olive.dialog.get_by_text("Here", exact=True)).to_have_count(3)
    look(olive, "share")
    olive.button("Close").click()

    ann.box.fill("I open the")
    expect(ben.page.get_by_text("Ann is typing…")).to_be_visible()
    expect(ben.box).to_have_value("")
    ann.send("I open the door.")
    ben.send("I light a torch.")
    expect(ann.page.locator(".room-line")).to_have_text("Waiting for Olive.")
    expect(olive.page.locator(".room-line")).to_have_text("Waiting for you.")
    expect(ben.button("Edit", ben.messages.nth(2))).to_have_count(0)
    look(ann, "room")
    reply = olive.ask("I follow.").text_content()
    for tab in (olive, ann, ben):
        expect(tab.finished()).to_have_text(reply)
        expect(tab.page.locator("article.user .speaker")).to_contain_text(["Olive", "Ann", MARKUP, "Olive"])
    look(ben, "room")
    ben.page.get_by_role("button", name=re.compile("^Context: ")).click()
    expect(ben.dialog).to_contain_text("The model sees the whole conversation")
    expect(ben.button("Show the exact prompt")).to_have_count(0)

    olive.page.get_by_role("button", name=re.compile("^Here: ")).click()
    olive.dialog.get_by_label("Ann").select_option("Reads")
    expect(ann.page.get_by_text("shared with you to read")).to_be_visible()
    expect(ann.button("Regenerate")).to_have_count(0)
    olive.dialog.get_by_label(MARKUP).select_option("Not in it")
    expect(ben.messages).to_have_count(0)
    expect(ben.page.get_by_text("is no longer shared with you")).to_be_visible()

    ann.choose("Leave", "Conversation options")
    expect(ann.dialog).to_contain_text("Only its owner can let you in again")
    ann.button("Leave", ann.dialog).tap()
    expect(olive.dialog.get_by_label("Ann")).to_have_value("")


def test_a_search_hit_on_another_branch_moves_only_who_opened_it(house, visit):
    room, fay, gus = Chat(house.owner), house.newcomer("Fay"), house.newcomer("Gus")
    old = room.add("A sloe")
    room.add("A plum", replaces=old)
    room.share(fay)
    room.share(gus, "read")
    player, reader = visit("/", fay), visit("/models", gus, **PHONE)
    expect(reader.title).to_have_text("Status")
    for tab in (player, reader):
        expect(tab.title).to_be_visible()
        tab.page.keyboard.press("Control+K")
        tab.dialog.get_by_role("combobox").fill("sloe")
        tab.page.get_by_role("option").click()
        expect(tab.contents).to_have_text(["A sloe"])
        look(tab, "branch", tab.page.get_by_text("Only you are looking at this branch"))
    assert room.contents() == ["A plum"]
    expect(reader.button("Bring everyone here")).to_have_count(0)
    reader.button("Back to the room").click()
    expect(reader.contents).to_have_text(["A plum"])
    reader.button("Previous alternative").click()
    expect(reader.contents).to_have_text(["A sloe"])
    reader.button("Next alternative").click()
    expect(reader.page.get_by_text("shared with you to read")).to_be_visible()
    player.button("Bring everyone here").click()
    expect(reader.contents).to_have_text(["A sloe"])
    expect(player.box).to_be_visible()


def test_a_guest_is_offered_only_what_they_may_do(house, visit):
    room, hal = Chat(house.owner), house.newcomer("Hal")
    house.owner.api.put(f"/characters/{(bo := new_id())}", {"name": "Bo"})
    room.change(scene={"cast": [{"character": bo}]})
    room.share(hal).add("Mine")
    room.reply(speaker="player")
    tab = visit(f"/c/{room.id}", hal)
    expect(tab.last).to_contain_text("Cut off")
    expect(tab.button("Continue")).to_have_count(0)

    tab.button("Edit").click()
    room.share(hal, "read")
    expect(tab.button("Save")).to_be_disabled()
    expect(tab.page.get_by_label("Edited message")).to_have_value("Mine")
    is_left_to_the_browser = """(element) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["Oak"], "a.txt"));
        return element.dispatchEvent(new DragEvent("dragover", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    assert not tab.transcript.evaluate(is_left_to_the_browser)


def test_a_guest_reads_the_summary_and_is_not_offered_to_change_it(house, visit):
    eve = house.newcomer("Eve")
    id = seed(house.owner, *["Words. " * 100] * 8, settings={"summarize": True})
    house.owner.api.put(f"/conversations/{id}/members/{eve.id}", {"access": "play"})
    tab = visit(f"/c/{id}", eve)
    tab.ask("Where were we?")
    house.owner.api.patch(f"/conversations/{id}", {"summary": "At the inn."})
    tab.transcript.press("Home")
    tab.button("Memory").click()
    expect(tab.dialog).to_contain_text("At the inn.")
    tab.dialog.get_by_role("button", name=re.compile("Options for")).first.click()
    expect(tab.page.get_by_role("menuitem")).to_have_text(["Show in the conversation"])


def test_the_owner_invites_signs_a_device_out_and_removes_a_person(house, visit):
    olive = visit("/people", house.owner)
    olive.button("Invite").click()
    olive.button("Make the link").click()
    link = olive.dialog.locator("code").text_content()
    olive.until("document.querySelector('dialog img').naturalWidth > 0")
    look(olive, "invite")
    cleo = visit(link, **PHONE)
    enter(cleo, "Cleo", "Join")
    cleo.box.fill("Unsent")
    expect(visit(link).alert).to_contain_text("has been used")

    card = olive.page.get_by_role("region", name="Cleo")
    expect(olive.page.locator(".person[aria-label=Cleo]")).to_be_attached()  # with no reload, behind the dialog
    olive.button("Close").click()
    look(olive, "people")
    card.get_by_role("button", name="Sign out").click()
    enter(cleo, "Cleo", "Sign in", "not her password")
    expect(cleo.alert).to_contain_text("The name or the password is wrong")
    look(cleo, "sign-in")
    enter(cleo, "Cleo", "Sign in")
    expect(cleo.box).to_have_value("Unsent")
    cleo.page.route("**/api/session", lambda route: route.abort(), times=1)  # so the page cannot tell who is there
    cleo.page.reload(wait_until="commit")
    expect(cleo.page.get_by_text("yours alone until you share it")).to_be_attached()
    expect(cleo.box).to_have_value("Unsent")

    olive.choose("Remove", "Options for Cleo")
    olive.button("Remove", olive.dialog).click()
    enter(cleo, "Olive", "Sign in")
    expect(cleo.box).to_have_value("")


def test_keys_passwords_and_signing_out(house, visit):
    dan = house.newcomer("Dan")
    tab = visit("/account", dan, **PHONE)

    def models(key):
        headers = {"Authorization": f"Bearer {key}"}
        return tab.page.evaluate("async (headers) => (await fetch('/v1/models', { headers })).status", headers)

    tab.button("New key").click()
    tab.dialog.get_by_label("Name").fill("Editor")
    tab.button("Save").click()
    key = tab.dialog.locator("code").text_content()
    tab.button("Close").click()
    assert models(key) == 200
    look(tab, "account")
    tab.button("Revoke Editor").click()
    expect(tab.button("Revoke Editor")).to_have_count(0)
    assert models(key) == 401

    tab.button("Change password").click()
    tab.dialog.get_by_label("Present password").fill(PASSWORD)
    tab.dialog.get_by_label("New password").fill("another secret")
    tab.button("Change", tab.dialog).click()
    expect(tab.dialog).to_have_count(0)
    chat = Chat(dan, title="Kept")
    tab.button("Sign out").click()
    expect(tab.button("Sign in")).to_be_visible()
    enter(tab.go(f"/c/{chat.id}"), "Dan", "Sign in", "another secret")
    expect(tab.title).to_have_text("Kept")


def test_someone_who_waits_sees_their_place(house, visit):
    chats = [Chat(house.owner, system_prompt=secrets.token_hex(1100), **ENDLESS) for _ in range(2)]
    tab = visit(f"/c/{chats[1].id}", house.owner)
    try:
        chats[0].send("Go on")
        tab.send("Me too")
        expect(tab.last).to_contain_text("number 1 in line")
        chats[0].stop()
        tab.grows()
        expect(tab.last).not_to_contain_text("in line")
    finally:
        for chat in chats:
            chat.stop()


def test_a_latecomer_and_an_outsider_to_a_whisper_are_shown_neither(house, visit):
    chat, ann, ben = Chat(house.owner), house.newcomer("Annika"), house.newcomer("Benno")
    chat.add("Before.")
    hers = chat.share(ann)
    olive = visit(f"/c/{chat.id}", house.owner)
    olive.page.get_by_role("button", name="Here:").click()
    olive.dialog.get_by_label("Newcomers see the past").uncheck()
    olive.dialog.get_by_label("Benno").select_option("Plays")
    expect(olive.dialog.get_by_role("button", name="Presence options")).to_have_count(3)
    look(olive, "share-late")
    first = hers.add("Psst.", whisper=["@owner"])
    hers.add("Psst, again.", replaces=first)
    chat.add("Welcome.")
    his = visit(f"/c/{chat.id}", ben, **PHONE)
    expect(his.contents).to_have_text(["Welcome."])
    expect(his.page.locator(".deleted-message")).to_have_count(0)
    olive.choose("Catch up", "Presence options", olive.dialog.get_by_role("listitem").filter(has_text="Benno"))
    expect(his.contents).to_have_text(["Before.", "Welcome."])
    expect(olive.contents).to_have_text(["Before.", "Psst, again.", "Welcome."])
