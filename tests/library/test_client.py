"""The HTTP client of `connect` and the terminal, against a server that follows a script."""

import asyncio
import socket
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

import fireside
from fireside.client import Client

FULL = b'{"error": {"message": "The queue is full."}}'
STREAM = {"Content-Type": "text/event-stream"}


@contextmanager
def answering(*answers):
    """A client of a server that gives these, in order. All must be asked for."""
    left = list(answers)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = left.pop(0)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with closing(Client(f"http://127.0.0.1:{server.server_port}", "secret")) as client:
            yield client
        server.shutdown()
    assert not left


@pytest.mark.parametrize(
    ("status", "headers", "body", "message"),
    [
        (507, {}, b'{"error": {"message": "The disk is full."}}', "^The disk is full.$"),
        (429, {"Retry-After": "3600"}, FULL, "^The queue is full.$"),
        (502, {}, b"<h1>Bad Gateway</h1>", "answered 502 Bad Gateway. See that"),
        (502, {}, b'{"error": "no"}', "answered 502 Bad Gateway. See that"),
        (502, {}, b"{}", "answered 502 Bad Gateway. See that"),
        (200, {}, b"<h1>Welcome</h1>", "not understood"),
    ],
)
def test_a_refusal_is_passed_on_in_the_servers_words_or_else_by_its_status(status, headers, body, message):
    with answering((status, headers, body)) as client, pytest.raises(fireside.FiresideError, match=message):
        client.call("POST", "/")


def test_it_comes_back_when_retry_after_says(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr("fireside.client.asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    busy, loading = (429, {"Retry-After": "5"}, FULL), (503, {"Retry-After": "60"}, b"")
    heard = []
    with answering(busy, loading, (200, {}, b"7"), busy, (200, STREAM, b": waiting\n\ndata: 8\n\n")) as client:
        assert client.call("POST", "/") == 7
        client.stream("/", {}, int, heard.append).result()
    assert (waits, heard) == ([5, 60, 5], [8])


def test_an_error_within_a_stream_is_raised_after_what_came():
    heard = []
    with answering((200, STREAM, b"data: 8\n\nevent: error\ndata: " + FULL + b"\n\n")) as client:
        assert str(client.stream("/", {}, int, heard.append).exception()) == "The queue is full."
    assert heard == [8]


@pytest.fixture
def deaf():
    """An address of ours at which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def test_a_server_that_does_not_listen_is_named(deaf):
    with pytest.raises(fireside.FiresideError, match=f"{deaf} did not answer"):
        fireside.connect(deaf)
    with pytest.raises(fireside.FiresideError, match="is no address"):
        fireside.connect(deaf.replace("http", "ftp"))
    with pytest.raises(fireside.FiresideError, match="Copy it again"):
        fireside.connect(deaf, "k…")


def test_the_environments_proxy_never_sees_the_key(deaf, monkeypatch):
    monkeypatch.setenv("http_proxy", deaf)
    monkeypatch.setenv("no_proxy", "")
    with answering((200, {}, b"7")) as client:
        assert client.call("POST", "/") == 7
