"""A project, over HTTP."""

from tests.support.client import Chat, new_id


class Project:
    def __init__(self, person, name="Garden", **setup):
        self.person, self.api, self.id = person, person.api, new_id()
        self.path = f"/projects/{self.id}"
        self.api.post("/projects", {"id": self.id, "name": name})
        if setup:
            self.api.patch(f"{self.path}/setup", setup)

    def add(self, name, data):
        read = self.api.post("/attachments", params={"name": name}, data=data)
        return self.api.post(f"/collections/{self.id}/documents", read)["documents"][-1]["document"]

    def chat(self, **settings):
        (chat := Chat(self.person, **settings)).change(project=self.id)
        return chat
