"""Writes N.db, a data folder's database in the present format, and N.json, what the API says of it.

Run it once for each new format: python -m tests.faults.formats.make
"""

import json
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from fireside.chat.store import file, schema
from tests.roleplay.test_files import V2, png
from tests.support.client import ENDLESS, WORDS, Chat
from tests.support.people import House, Person
from tests.support.projects import Project
from tests.support.server import wait_for
from tests.support.tiny import write_tiny_model

HERE = Path(__file__).parent
LORE = {"name": "Woods", "entries": [{"keys": ["fox"], "content": "Foxes are red.", "sticky": 2}]}


def live_in(house):
    """A little of everything that is stored. Returns an API key."""
    olive, api = house.owner, house.owner.api
    sampling = WORDS | {"max_tokens": 2, "logprobs": 1}
    chat = Chat(olive, title="Crème 北京", system_prompt="Be brief.", summarize=True, sampling=sampling)
    first = chat.ask("Où est le café? 我们去北京", attachments=[{"name": "a.txt", "text": "A file", "tokens": 6}])
    chat.reply(replaces=first["id"], prefix="Well")
    api.patch(f"{chat.path}/messages/{chat.add('Hidden')}", {"hidden": True})
    api.patch(f"{chat.path}/messages/{chat.add('Deleted')}", {"deleted": True})
    picture = api.post("/attachments?name=a.png", data=png())
    api.put(f"{chat.path}/draft", {"content": "Unsent", "attachments": [picture]})
    chat.change(pinned=True, summary="So far")
    api.put(f"{Chat(olive, kind='notepad', title='Notes').path}/draft", {"content": "Once upon"})
    Chat(olive, title="Trashed").change(trashed=True)
    api.put("/presets/warm", {"name": "Warm", "settings": {"prompt_format": "plain", "sampling": {"min_p": 0.1}}})

    (card,) = api.post("/import", data=png(chara=V2))["library"]
    api.put("/lorebooks/woods", LORE)
    api.put("/characters/bo", {"name": "Bo", "lorebooks": ["woods"]})
    api.put("/personas/sam", {"name": "Sam", "description": "A traveller."})
    long = api.post("/attachments?name=long.txt", data=b"[Page 1]\n" + b"The fox is red. " * 40)
    Chat(olive, title="Long", sampling=sampling).ask("Which fox?", attachments=[long])
    story = Chat(olive, title="Story", sampling=sampling)
    cast = [{"character": card["id"]}, {"character": "bo", "muted": True}]
    story.change(persona="sam", scene={"cast": cast, "note": {"text": "Rain."}})
    story.ask("A fox! {{setvar::mood::glad}}")
    story.change(answers="asked")
    story.share(house.ann).add("Me too")

    story.add("A secret", whisper=[card["id"]])
    api.post(f"{story.path}/memory", {"id": "fox", "text": "The fox is tame."})
    project = Project(olive, instructions="Be green.")
    project.add("seeds.txt", b"Sow in May.")
    project.chat(title="Beans").change(archived=True)
    api.patch("/profile", {"about": "A gardener."})
    api.put("/profile/facts/tea", {"text": "I like tea."})
    api.put("/quick-replies", {"replies": [{"id": "on", "label": "On", "text": "Go on."}]})
    api.put("/offers/character/bo")
    api.put("/house", {"instructions": "Be kind."})
    api.patch(f"/people/{house.kit.id}", {"daily_limit": 20})

    cut = Chat(olive, title="Cut", sampling=ENDLESS | {"logprobs": None})
    key, id = olive.make_key()["secret"], cut.send("Go on")
    wait_for(lambda: cut.message(id)["content"])
    return key


def answers(api):
    """All that one person can read."""
    paths = ["/conversations", "/conversations?trashed=true", "/people", "/presets", "/export"]
    paths += ["/search?q=cafe", "/search?q=北京", "/search?q=upon", "/characters", "/personas", "/lorebooks"]
    paths += ["/projects", "/profile", "/quick-replies", "/offers", "/house"]
    for shelf in ("characters", "personas", "lorebooks"):
        paths += [f"/{shelf}/{item['id']}" for item in api.get(f"/{shelf}")]
    for listing in api.get("/conversations"):
        paths += [f"/conversations/{listing['id']}{rest}" for rest in ("", "/players")]
    return {path: api.get(path) for path in paths}


def main():
    version = len(schema.MIGRATIONS)
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        with House(data, write_tiny_model(Path(scratch, "tiny")), "--threads", "1") as house:
            said = {"key": live_in(house)}
            house.kill()
            with closing(file.connect(data / "fireside.db", "mode=rw")) as db:
                db.execute("""UPDATE models SET model = '/absent/tiny', options = '{"bits": 8, "context": 256}'""")
                db.execute("VACUUM")
            shutil.copy(data / "fireside.db", HERE / f"{version}.db")
            house.model = None
            house.start(wait=False)
            said |= {name: answers(Person(house, house.sign_in(name)).api) for name in ("Olive", "Ann")}
    (HERE / f"{version}.json").write_text(json.dumps(said, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
