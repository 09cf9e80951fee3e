"""Long conversations that are imported whole, and their memory."""

import random
import time

from tests.support.client import WORDS, Chat, new_id
from tests.support.history import sentence
from tests.support.server import wait_for

SCRAP = 4  # messages at the window's edge, which wait to join the next chapter


def filler(count):
    """About 60 characters each."""
    chance = random.Random(count)
    return [f"{sentence(chance, 12)[:58]}." for _ in range(count)]


class Story(Chat):
    """Each of `said` is a text, or a message's fields. Message N has the id `mN`, and the user speaks first."""

    def __init__(self, person, said, **fields):
        self.api, self.id, began = person.api, new_id(), time.time() - len(said)
        self.path = f"/conversations/{self.id}"
        messages = [
            {
                "id": f"m{n}",
                "parent": f"m{n - 1}" if n else None,
                "role": ("user", "assistant")[n % 2],
                "created": began + n,
            }
            | (each if isinstance(each, dict) else {"content": each})
            for n, each in enumerate(said)
        ]
        settings = {"sampling": WORDS | {"max_tokens": 4}}
        whole = {"id": self.id, "title": "Story", "created": began, "updated": began, "settings": settings, **fields}
        whole |= {"messages": messages, "leaf": messages[-1]["id"]}
        self.api.post("/import", {"format": "fireside", "version": 1, "conversations": [whole]})

    def memory(self, speaker=None):
        return self.api.get(f"{self.path}/memory", speaker=speaker)

    def chapters(self, speaker=None):
        """Once all that has been dropped is summarised, and in the prompt."""

        def settled():
            memory = self.memory(speaker)
            is_due = memory["unsummarised"] > SCRAP or any(each["standing"] == "waiting" for each in memory["chapters"])
            return not is_due and memory["chapters"]

        self.change(settings=self.conversation()["settings"])  # merely reading a story has no chapter written
        return wait_for(settled)

    def edit(self, entry, speaker=None, **change):
        response = self.api.call("PATCH", f"{self.path}/memory/{entry['id']}", change, params={"speaker": speaker})
        assert response.ok, response.text

    def pin(self, **fields):
        self.api.post(f"{self.path}/memory", {"id": (id := new_id()), **fields})
        return {"id": id}

    def fork(self, **fields):
        forked = self.of(self)
        forked.id = self.api.post(
            f"{self.path}/forks", {"id": new_id(), "message": self.conversation()["leaf"], **fields}
        )["id"]
        forked.path = f"/conversations/{forked.id}"
        return forked
