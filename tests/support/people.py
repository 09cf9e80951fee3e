"""A shared server on loopback, and the people who sign in to it."""

import re
import secrets
from functools import cached_property

from tests.support.client import Chat, new_id
from tests.support.server import Api, Server, wait_for

HOST = "hearth.test"
PASSWORD = "warm hearth 42"


class Person:
    """One signed-in device. It stands in for the server in a `Chat` or a `Tab`."""

    def __init__(self, server, response):
        assert response.ok, response.text
        self.url, self.cookie = server.url, response.headers["Set-Cookie"]
        self.api = Api(server.url, {"Cookie": self.cookie.partition(";")[0]})
        session = response.json()
        self.id, self.name, self.device = session["person"]["id"], session["person"]["name"], session["device"]

    def make_key(self):
        return self.api.post("/keys", {"name": "Test"})


class House(Server):
    """Its own `api` is a stranger's."""

    def __init__(self, data_folder, model, *arguments, **options):
        super().__init__(data_folder, model, "--allowed-host", HOST, *arguments, **options)

    def owner_secret(self):
        return wait_for(lambda: re.findall(r"/join#([\w-]+)", self.output()))[-1]

    @cached_property
    def owner(self):
        return Person(self, self.join(self.owner_secret(), "Olive"))

    @cached_property
    def ann(self):
        return self.newcomer("Ann")

    @cached_property
    def ben(self):
        return self.newcomer("Ben")

    @cached_property
    def kit(self):
        """A managed account."""
        return self.appoint(self.newcomer("Kit"), "managed")

    @cached_property
    def ada(self):
        """A second administrator."""
        return self.appoint(self.newcomer("Ada"), "administrator")

    def appoint(self, person, role):
        self.owner.api.patch(f"/people/{person.id}", {"role": role})
        return person

    def invite(self, **fields):
        return self.owner.api.post("/invitations", fields)["url"].partition("#")[2]

    def join(self, secret, name, password=PASSWORD):
        return self.api.call("POST", "/people", {"secret": secret, "name": name, "password": password})

    def newcomer(self, name=None, secret=None):
        return Person(self, self.join(secret or self.invite(), name or f"Guest {secrets.token_hex(4)}"))

    def sign_in(self, name, password=PASSWORD, **options):
        return self.api.call("POST", "/session", {"name": name, "password": password}, **options)


def offered_card(person, **fields):
    id = person.api.put(f"/characters/{new_id()}", {"name": "Bo", **fields})["id"]
    person.api.put(f"/offers/character/{id}")
    return id


def scene_with(person, character, **fields):
    chat = Chat(person)
    chat.change(scene={"cast": [{"character": character}], **fields})
    return chat
