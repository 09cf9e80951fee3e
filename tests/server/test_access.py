import re

import pytest
import requests
import websocket

POLLING = "/socket.io/?EIO=4&transport=polling"


def handshake_status(server, **headers):
    address = f"ws://127.0.0.1:{server.port}/socket.io/?EIO=4&transport=websocket"
    try:
        websocket.create_connection(address, **headers).close()
    except websocket.WebSocketBadStatusException as refusal:
        return refusal.status_code
    return 101


@pytest.mark.parametrize("name", ["other.test", "localhost.other.test", "127.0.0.1.other.test", "localhost@other.test"])
def test_an_unlisted_host_is_refused_even_with_a_matching_origin(server, name):
    host = f"{name}:{server.port}"
    for path in ("/", "/health", "/api/conversations", "/v1/models", POLLING):
        refused = requests.get(server.url + path, headers={"Host": host, "Origin": f"http://{host}"})
        assert (refused.status_code, refused.json()["error"]["code"]) == (403, "forbidden")
    assert handshake_status(server, host=host, origin=f"http://{host}") == 403


@pytest.mark.parametrize("origin", ["http://other.test", "null", "http://127.0.0.1:1", "http://127.0.0.1", ""])
def test_a_foreign_origin_is_refused(server, origin):
    assert server.api.call("POST", "/conversations", {"id": "foreign"}, headers={"Origin": origin}).status_code == 403
    assert server.api.call("GET", "/conversations/foreign").status_code == 404
    assert requests.get(server.url + POLLING, headers={"Origin": origin}).status_code == 403
    assert handshake_status(server, header=[f"Origin: {origin}"], suppress_origin=True) == 403


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1", "[::1]"])
def test_its_own_page_is_let_in_by_any_loopback_name(server, name):
    host = f"{name}:{server.port}"
    assert requests.get(server.url + POLLING, headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200
    assert handshake_status(server, host=host, origin=f"http://{host}") == 101


def test_the_page_has_a_strict_policy_and_its_files_are_compressed_and_revalidated(server):
    page = requests.get(f"{server.url}/c/anything")
    assert page.headers["Content-Security-Policy"].startswith("default-src 'self';")
    address = server.url + re.search(r'src="(/static/[^"]+\.js)"', page.text)[1]
    script = requests.get(address)
    assert (script.headers["Content-Encoding"], script.headers["Content-Type"][:15]) == ("gzip", "text/javascript")
    assert requests.get(address, headers={"Accept-Encoding": "identity"}).content == script.content
    assert requests.get(address, headers={"If-None-Match": script.headers["ETag"]}).status_code == 304


@pytest.mark.parametrize(
    "name", ["..%2f__init__.py", "%2e%2e/templates/index.html", "a%00.js", "x" * 1000, "absent.js"]
)
def test_only_static_files_are_served(server, name):
    assert requests.get(f"{server.url}/static/{name}").status_code == 404


@pytest.mark.parametrize(
    ("method", "path", "status", "mend"),
    [
        ("POST", "/v1/absent", 404, "/v1/openapi.json"),
        ("GET", "/v1", 404, "/v1/openapi.json"),
        ("POST", "/chat/completions", 404, "ends in /v1"),
        ("GET", "/api/absent", 404, "/api/openapi.json"),
        ("GET", "/v1/chat/completions", 405, "Use POST."),
        ("POST", "/api/model", 405, "Use DELETE or PUT."),
    ],
)
def test_a_wrong_route_is_told_the_right_ones(server, method, path, status, mend):
    refused = requests.request(method, server.url + path)
    assert refused.status_code == status
    assert mend in refused.json()["error"]["message"]
