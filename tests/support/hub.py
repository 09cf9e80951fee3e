"""A stand-in for Hugging Face on loopback, which serves folders as repositories."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

WEIGHTS = (".safetensors", ".gguf")


class Hub:
    """Use as a context manager, and give `environment(cache)` to the process that downloads.

    Set `hold_at` to stall weights files at that byte until `release()`, `drop_at` to cut the link there once,
    `damage` to change their last byte, and `busy` to statuses that each kind of request gets first, once each.
    `commits` maps revisions to commits. `token` opens the `gated`, and `cards` has what a search says of each.
    `requests` lists (method, path, Range header).
    """

    def __init__(self, repos=None):
        self.repos = dict(repos or {})  # id to folder
        self.gated, self.token, self.cards = set(), None, {}
        self.hold_at = self.drop_at = None
        self.damage = False
        self.busy, self.refused = (), set()
        self.commits = {"main": "c0ffee".ljust(40, "0")}
        self.requests = []
        self.released = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def environment(self, cache):
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(cache),
            "HF_HUB_CACHE": str(cache / "hub"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        }

    def release(self):
        self.hold_at = None
        self.released.set()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        hub.requests.append((self.command, path, self.headers["Range"]))
        is_weights = path.endswith(WEIGHTS) and not self.headers["Range"]
        for status in hub.busy:
            if (kind := (self.command, path.startswith("/api/"), is_weights, status)) not in hub.refused:
                hub.refused.add(kind)
                self._answer(status, {})
                return
        query = parse_qs(urlsplit(self.path).query)
        if path == "/api/models":
            self._search(hub, query)
            return
        match = re.fullmatch(r"/api/models/(.+?)/revision/(.+)", path) or re.fullmatch(
            r"/(.+?)/resolve/(\w+)/(.+)", path
        )
        if not match or match[1] not in hub.repos:
            self._answer(404, {"X-Error-Code": "RepoNotFound"})
            return
        self.commit = hub.commits.get(match[2], match[2])
        if self.commit not in hub.commits.values():
            self._answer(404, {"X-Error-Code": "RevisionNotFound"})
            return
        folder = hub.repos[match[1]]
        files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
        if path.startswith("/api/"):
            sizes = {name: {"size": file.stat().st_size} if "blobs" in query else {} for name, file in files.items()}
            siblings = [{"rfilename": name, **size} for name, size in sizes.items()]
            self._send_json({"id": match[1], "sha": self.commit, "siblings": siblings})
        elif match[1] in hub.gated and self.headers["Authorization"] != f"Bearer {hub.token}":
            self._answer(401, {"X-Error-Code": "GatedRepo"})
        elif match[3] in files:
            self._send_file(hub, files[match[3]])
        else:
            self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": self.commit})

    do_HEAD = do_GET

    def _search(self, hub, query):
        """With `expand`, an entry has its id and only those of the named properties that it has at all."""
        words = query["search"][0].lower().split()
        found = [
            {"id": repo, "downloads": 0, "gated": repo in hub.gated and "manual", "tags": []} | hub.cards.get(repo, {})
            for repo in hub.repos
            if all(word in repo.lower() for word in words)
        ]
        found.sort(key=lambda card: -card[query["sort"][0]])
        shown = [{key: card[key] for key in ("id", *query["expand"]) if key in card} for card in found]
        self._send_json(shown[: int(query["limit"][0])])

    def _send_json(self, content):
        self._answer(200, {"Content-Type": "application/json"}, json.dumps(content).encode())

    def _send_file(self, hub, file):
        content, large = file.read_bytes(), file.suffix in WEIGHTS
        digest = (hashlib.sha256 if large else hashlib.sha1)(content).hexdigest()
        headers = {"ETag": f'"{digest}"', "X-Repo-Commit": self.commit}
        start, _, end = (self.headers["Range"] or "0").removeprefix("bytes=").partition("-")
        start = int(start)
        if end:
            self._answer(206, headers, content[start : int(end) + 1])
            return
        if large and hub.damage:
            content = content[:-1] + bytes([content[-1] ^ 1])
        pause = (hub.hold_at or hub.drop_at) if large and self.command == "GET" else None
        if not pause:
            self._answer(206 if start else 200, headers, content[start:])
            return
        self._answer(206 if start else 200, headers, content[start:pause], length=len(content) - start)
        if hub.drop_at:
            hub.drop_at = None
            return
        hub.released.wait()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(content[max(start, pause) :])

    def _answer(self, status, headers, body=b"", length=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": length or len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

    def log_message(self, *_):
        pass
