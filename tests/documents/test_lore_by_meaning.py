"""Here, since this server has the embedding model."""

from tests.support.client import Chat, new_id

DRAGONS, TOLLS = "Dragons breathe fire.", "The guild sets the harbour's tolls."


def test_lore_with_no_keys_fires_for_a_message_about_it(house):
    entries = [{"title": text, "content": text, "by_meaning": True} for text in (DRAGONS, TOLLS)]
    book = house.ann.api.put(f"/lorebooks/{new_id()}", {"name": "World", "entries": entries})
    chat = Chat(house.ann)
    chat.change(scene={"lorebooks": [book["id"]], "scan_depth": 1})
    fired = []
    for text in ("A huge winged reptile circles above us, spitting flame!", "Good to see you again."):
        chat.add(text)
        fired.append([(each["title"], each["why"]) for each in chat.api.get(f"{chat.path}/prompt")["lore"]])
    assert fired == [[(DRAGONS, "It is near in meaning to a recent message")], []]
