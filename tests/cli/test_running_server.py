import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fireside.chat.store.folder import FolderInUseError
from fireside.cli.running_server import post
from fireside.errors import FiresideError


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"error": {"message": "The disk is full."}}', "^The disk is full.$"),
        (b"<h1>Bad Gateway</h1>", "answered 502 Bad Gateway. Stop it"),
        (b'{"error": "no"}', "answered 502 Bad Gateway. Stop it"),
        (b"{}", "answered 502 Bad Gateway. Stop it"),
    ],
)
def test_a_refusal_is_passed_on_in_the_servers_words_or_else_by_its_status(tmp_path, body, message):
    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(502)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(FiresideError, match=message):
            post(FolderInUseError(tmp_path, f"http://127.0.0.1:{server.server_port}\nsecret"), "/", b"")


def test_a_server_that_does_not_listen_is_named(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(FiresideError, match=f"{url} did not answer"):
            post(FolderInUseError(tmp_path, f"{url}\nsecret"), "/", b"")
