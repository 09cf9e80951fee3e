"""A scene on a server, and what its tests ask of prompts."""

from tests.support.client import WORDS, Chat, new_id
from tests.support.server import wait_for

NAMES = ["Ann", "Anna", "美咲"]


def stock(server, collection, **content):
    return server.api.put(f"/{collection}/{new_id()}", content)["id"]


class Play(Chat):
    def __init__(self, server, cards=NAMES, *, sampling=None, prompt_format=None, lore=(), **scene):
        super().__init__(server, sampling=WORDS | (sampling or {}), prompt_format=prompt_format)
        cards = [{"name": card, "description": "{{char}} sails."} if isinstance(card, str) else card for card in cards]
        self.ids = {card["name"]: stock(server, "characters", **card) for card in cards}
        scene |= {"cast": [{"character": id} for id in self.ids.values()]}
        scene |= {"lorebooks": [stock(server, "lorebooks", name="World", entries=lore)]}
        self.change(scene=scene, persona=stock(server, "personas", name="Sam", description="{{user}} mends pots."))

    def rearrange(self, **fields):
        self.change(scene=self.conversation()["scene"] | fields)

    def mute(self, *names):
        self.rearrange(cast=[{"character": id, "muted": name in names} for name, id in self.ids.items()])

    def answers(self, text=None, **fields):
        """The turns that follow a message, or with none a request to go on."""
        before = len(self.messages()) + bool(text) - ("replaces" in fields)
        self.send(text, **fields) if text else self.api.post(f"{self.path}/replies", {"id": new_id(), **fields})
        wait_for(lambda: not self.conversation()["replying"])
        turns = self.messages()[before:]
        assert [turn["error"] for turn in turns] == [None] * len(turns)
        return turns

    def speakers(self, text=None, **fields):
        return [turn["name"] for turn in self.answers(text, **fields)]

    def view(self, **query):
        return self.api.get(f"{self.path}/prompt", **query)


def in_order(text, *parts):
    places = [text.index(part) for part in parts]
    return places == sorted(places)


def unread(turn):
    return turn["usage"]["prompt_tokens"] - turn["usage"]["cached_tokens"]
