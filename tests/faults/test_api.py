"""Requests made from the server's own OpenAPI descriptions, fitting them or nearly. Every answer must fit too."""

import json
import os
import socket
from collections import Counter
from urllib.parse import quote

import pytest
import requests
from jsonschema import Draft202012Validator

from tests.faults import odd
from tests.faults.test_parsers import odd_file, odd_picture
from tests.support.client import Chat, Tab
from tests.support.hub import Hub
from tests.support.people import House
from tests.support.projects import Project
from tests.support.server import Server, wait_for

# These would take away the caller, a guest or the model. The first two take no body, and the rest have their own test.
LEFT_OUT = ["delete /api/session", "delete /api/people/{member}", "put /api/model", "delete /api/model"]
LEFT_OUT += ["post /api/downloads", "patch /api/model-profile"]
C = "/api/conversations/{conversation}"
WEIGHTS = dict.fromkeys(LEFT_OUT, 0) | {f"post {C}/messages": 10, f"post {C}/replies": 10, f"patch {C}": 8}
WEIGHTS |= dict.fromkeys([f"patch {C}/messages/{{message}}", f"post {C}/messages/{{message}}/continue"], 3)
WEIGHTS |= dict.fromkeys(["post /api/conversations", "post /api/import", "put /api/characters/{id}"], 3)
WEIGHTS |= dict.fromkeys(["post /v1/chat/completions", "post /v1/responses", "post /v1/messages"], 4)
WEIGHTS["post /api/tool-servers"] = 0  # a made-up command or address must never be run or reached
WEIGHTS |= dict.fromkeys(["post /api/hub/searches", "post /api/hub/previews"], 0)  # nor the real Hugging Face
REQUESTS = 800


@pytest.fixture
def house(tmp_path, tiny):
    with House(tmp_path, tiny, "--threads", "1") as started:
        yield started


class Visitor:
    """Names things that exist, as a rule, or nearly every request would end at the door."""

    def __init__(self, house, chance):
        self.house, self.chance, self.api = house, chance, house.owner.api
        self.link = requests.Session()
        self.key = {"Authorization": f"Bearer {house.owner.make_key()['secret']}"}
        self.operations = []
        for prefix, headers in (("/api", self.api.headers), ("/v1", self.key)):
            described = self.link.get(f"{house.url}{prefix}/openapi.json", headers=headers).json()
            self.operations += [
                (method, described.get("servers", [{"url": ""}])[0]["url"] + path, operation, described["components"])
                for path, methods in described["paths"].items()
                for method, operation in methods.items()
            ]
        assert set(WEIGHTS) <= {f"{method} {rule}" for method, rule, _, _ in self.operations}
        self.answered, self.due = Counter(), []

    def settle_in(self):
        self.api.patch(f"/people/{self.house.ann.id}", {"role": "member", "daily_limit": None})
        for offer in self.api.get("/offers"):
            self.api.delete(f"/offers/{offer['kind']}/{offer['id']}")
        for collection in ("characters", "personas", "lorebooks"):
            for item in self.house.ann.api.get(f"/{collection}"):  # she may have taken an id that the owner gave up
                self.house.ann.api.delete(f"/{collection}/{item['id']}")
            for number in range(3):
                self.api.put(f"/{collection}/{collection}{number}", {"name": f"Ann {number}"})
        self.api.put("/characters/characters0/portrait", data=odd_picture(self.chance))
        self.chats = [Chat(self.house.owner, kind=kind, title="") for kind in ("chat", "chat", "chat", "notepad")]
        self.chats[0].change(scene={"cast": [{"character": "characters0"}, {"character": "characters1"}]})
        self.chats[1].share(self.house.ann)
        self.messages = {chat.id: [chat.add("Hello")] if chat in self.chats[:3] else [] for chat in self.chats}
        self.project = Project(self.house.owner)
        self.document = self.project.add("a.txt", b"The fox is red.")

    def leave(self):
        for listing in self.api.get("/conversations", limit=1000):
            if listing["replying"]:
                self.api.post(f"/conversations/{listing['id']}/stop")
        wait_for(lambda: not any(listing["replying"] for listing in self.api.get("/conversations", limit=1000)))

    def call(self):
        chance = self.chance
        if not self.due:  # each gets its turn, however many there are
            self.due = [each for each in self.operations for _ in range(WEIGHTS.get(f"{each[0]} {each[1]}", 1))]
            chance.shuffle(self.due)
        method, rule, operation, components = self.due.pop()
        conversation, collection = chance.choice(self.chats).id, chance.choice(["characters", "personas", "lorebooks"])
        collection = rule.split("/")[2] if rule.endswith("s/{id}") and "{collection}" not in rule else collection
        collection = "characters" if "players" in rule else collection
        message, number = chance.choice(self.messages[conversation][-5:] or ["none"]), chance.randrange(3)
        known = dict.fromkeys(["message", "replaces", "select", "until"], message) | {
            "conversation": conversation,
            "collection": self.project.id if rule.startswith("/api/collections") else collection,
            "project": self.project.id,
            "document": self.document,
            "member": self.house.ann.id,
            "character": f"characters{number}",
            "persona": f"personas{number}",
            "lorebooks": [f"lorebooks{number}"],
            "speaker": chance.choice(["characters0", "characters1", "narrator", "player"]),
            "prompt_format": chance.choice(["plain", "chatml"]),
            "adapter": "none",
            "model": str(self.house.model),
            "max_tokens": 5,
        }

        def make(schema, name="", **more):
            def given(field, _):
                return f"{chance.getrandbits(64):x}" if field in ("id", "reply") else known.get(field)

            return more.get(name) or odd.fitting(chance, schema, components["schemas"], given, name)

        path, query = rule, {}
        for each in operation.get("parameters", ()):
            made = make(each["schema"], each["name"], id=f"{collection}{number}")
            made = odd.text(chance) if chance.random() < 0.03 else made
            spelled = (made if isinstance(made, str) else json.dumps(made)).encode(errors="surrogatepass")
            if each["in"] == "path":
                path = path.replace(f"{{{each['name']}}}", quote(spelled, safe=""))
            elif each["required"] or (chance.random() < 0.5 and made is not None):
                query[each["name"]] = spelled
        data = self._body(rule, operation, make)
        person = self.house.ann if conversation == self.chats[1].id and chance.random() < 0.4 else self.house.owner
        headers = self.key if path.startswith("/v1") else person.api.headers
        with odd.trying((method, path, query, data)):
            answer = self.link.request(method, self.house.url + path, query, data, headers, timeout=60)
            assert answer.status_code < 500, answer.text
            check(answer, operation, components)
        self.answered[method, rule] += answer.ok
        if answer.ok and rule in (f"{C}/messages", f"{C}/replies") and method == "post":
            self.messages.get(path.split("/")[3], []).append(answer.json()["id"])

    def _body(self, rule, operation, make):
        chance, content = self.chance, operation.get("requestBody", {}).get("content")
        if not content:
            return None
        if "application/json" not in content:
            files = {"import": odd_file(chance), "portrait": odd.scratched(chance, odd_picture(chance))}
            return files.get(rule.rpartition("/")[2]) or odd.stored_text(chance).encode()
        body = make(content["application/json"]["schema"])
        if "turns" in body:
            body["turns"] = 2
        if rule.endswith("/replies") and chance.random() < 0.7:
            body = {name: body[name] for name in body if name not in ("token", "before")}
        body = odd.spoiled(chance, body) if chance.random() < 0.2 else body
        body |= (
            {"max_tokens": 3, "max_completion_tokens": 3, "max_output_tokens": 3, "n": 2}
            if rule.startswith("/v1")
            else {}
        )
        data = json.dumps(body).encode()
        return odd.scratched(chance, data) if chance.random() < 0.03 else data


def check(answer, operation, components):
    responses = operation["responses"]
    promised = responses[str(answer.status_code) if answer.ok else "default"].get("content", {})
    if described := promised.get("application/json"):
        if answer.headers["Content-Type"].partition(";")[0] != "text/event-stream":
            Draft202012Validator(described["schema"] | {"components": components}).validate(answer.json())
    else:
        assert bool(answer.content) == bool(promised)


def test_no_request_crashes_hangs_or_gets_an_answer_that_is_not_described(house, chance):
    visitor = Visitor(house, chance)
    for _ in range(REQUESTS // 100):
        visitor.settle_in()
        with Tab(house.owner, visitor.chats[0]) as tab:
            for _ in range(100):
                visitor.call()
            for event in ("watch", "unwatch", "typing"):
                body = odd.spoiled(chance, {"conversation": visitor.chats[1].id, "seq": 1})
                assert set(tab.socket.call(event, json.loads(json.dumps(body), parse_constant=str))) <= {"error"}
        visitor.leave()
    assert "Traceback" not in house.output(), house.output()
    assert house.health() == 200
    assert len(+visitor.answered) > 0.6 * len(visitor.operations), visitor.answered


def test_loads_and_downloads_in_any_order_leave_a_server_that_works(tmp_path, tiny, chance):
    with Hub({"someone/tiny": tiny}) as hub:
        environment = os.environ | hub.environment(tmp_path / "hub") | {"HF_HUB_OFFLINE": "0"}
        with Server(tmp_path, tiny, "--threads", "1", environment=environment) as server:
            described = server.api.get("/openapi.json")
            components = described["components"]
            routes = ("put", "/api/model"), ("delete", "/api/model"), ("post", "/api/downloads")
            for method, path in chance.choices([*routes, ("delete", "/api/downloads")], [3, 1, 1, 1], k=40):
                model = chance.choice([str(tiny), "someone/tiny", "someone/absent", odd.stored_text(chance)])
                options = odd.fitting(chance, components["schemas"]["ModelOptions"], components["schemas"])
                options = {name: options[name] for name in options if name not in ("tensor_parallel", "threads", "ray")}
                body = {"model": model} | ({"options": options} if method == "put" else {})
                body = odd.spoiled(chance, body) if chance.random() < 0.2 else body
                with odd.trying((method, path, body)):
                    answer = requests.request(method, server.url + path, params={"model": model}, data=json.dumps(body))
                    assert answer.status_code < 500, answer.text
                    check(answer, described["paths"][path][method], components)
            server.api.put("/model", {"model": str(tiny), "options": {"threads": 1}})
            assert Chat(server).ask("Hello")["content"]
            wait_for(lambda: all(each["state"] != "running" for each in server.api.get("/status")["downloads"]))
            assert "Traceback" not in server.output(), server.output()


@pytest.mark.parametrize("mode", ["gevent", "eventlet"])
def test_an_upload_that_is_cut_short_imports_nothing(tmp_path, tiny, mode):
    line = b'{"mes": "Hello"}\n'
    server = Server(tmp_path, tiny, "--async-mode", mode).start(wait=False)
    try:
        with socket.create_connection(("127.0.0.1", server.port)) as link:
            link.sendall(b"POST /api/import HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\n" + line)
            link.shutdown(socket.SHUT_WR)
            assert b"cut short" in link.makefile("rb").read()
        assert server.api.get("/conversations") == []
    finally:
        server.stop()
