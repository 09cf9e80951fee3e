"""Host names, origins, HTTPS and a reverse proxy. Every socket here is on loopback."""

import http.client
import json
import re
import shutil
import socket
import ssl
import subprocess
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
import requests
import websocket

from fireside.server.errors import ForbiddenError
from fireside.server.sockets import MAX_EVENT_BYTES
from fireside.server.transport.site import Site
from tests.support.client import Chat, Tab
from tests.support.people import HOST, PASSWORD, House
from tests.support.server import APP, Server, free_port, wait_for

POLLING = "/socket.io/?EIO=4&transport=polling"
WEBSOCKET = "/socket.io/?EIO=4&transport=websocket"
APP_ORIGIN = "http://app.test:3000"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl, to make a certificate")
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = f"-subj /CN={HOST} -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{command} {names}".split(), cwd=folder, check=True, capture_output=True)
    return str(folder / "cert.pem"), str(folder / "key.pem")


def check_over_https(port, certificate, path, body):
    """Sign in as a browser at the host name does, and hear the first event. Returns the browser."""
    origin, browser = f"https://{HOST}:{port}", requests.Session()
    browser.trust_env, browser.verify = False, certificate
    browser.headers.update({"Host": f"{HOST}:{port}", "Origin": origin})
    cookie = browser.post(f"https://127.0.0.1:{port}{path}", json=body).headers["Set-Cookie"]
    assert re.match(r"__Host-fireside=.*; Secure; HttpOnly", cookie)
    browser.headers["Cookie"] = cookie.partition(";")[0]
    assert browser.get(f"https://127.0.0.1:{port}/api/address").json()["url"] == origin
    options = {"host": f"{HOST}:{port}", "origin": origin, "cookie": browser.headers["Cookie"], "timeout": 30}
    link = websocket.create_connection(
        f"wss://127.0.0.1:{port}{WEBSOCKET}", sslopt={"ca_certs": certificate}, **options
    )
    link.recv()
    link.send("40")
    assert '"status"' in link.recv() + link.recv()
    link.close()
    return browser


def test_a_shared_server_answers_only_to_its_names(house):
    for name, status in ((HOST, 200), (HOST.upper(), 200), ("localhost", 200), (f"a.{HOST}", 403), ("192.0.2.1", 403)):
        headers = house.ann.api.headers | {"Host": f"{name}:{house.port}", "Origin": f"http://{name}:{house.port}"}
        assert [
            requests.get(house.url + path, headers=headers).status_code for path in ("/", "/v1/models", POLLING)
        ] == [status] * 3


@pytest.mark.parametrize("origin", ["http://other.test", "null", f"http://{HOST}:1", APP_ORIGIN])
def test_a_foreign_origin_is_refused_even_with_a_valid_cookie(either_house, origin):
    house = either_house
    headers = house.ann.api.headers | {"Host": f"{HOST}:{house.port}", "Origin": origin}
    assert house.api.call("POST", "/conversations", {"id": "foreign"}, headers).status_code == 403
    assert requests.get(house.url + POLLING, headers=headers).status_code == 403
    options = {"host": headers["Host"], "origin": origin, "cookie": headers["Cookie"]}
    with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
        websocket.create_connection(f"ws://127.0.0.1:{house.port}{WEBSOCKET}", **options)


def test_a_listed_origin_reaches_the_api_with_a_key_and_never_with_a_cookie(either_house):
    house, origin = either_house, {"Origin": APP_ORIGIN}
    address, key = f"{house.url}/v1/models", {"Authorization": f"Bearer {house.ann.make_key()['secret']}"}
    asked = requests.options(address, headers=origin | {"Access-Control-Request-Headers": "authorization,x-a"})
    assert (asked.status_code, asked.headers["Access-Control-Allow-Headers"]) == (204, "authorization, x-a")
    for headers, status in ((key, 200), (house.ann.api.headers, 401)):
        answer = requests.get(address, headers=origin | headers)
        assert (answer.status_code, answer.headers["Access-Control-Allow-Origin"]) == (status, APP_ORIGIN)
    assert requests.get(address, headers=key | {"Origin": "http://app.test"}).status_code == 403
    assert requests.get(f"{house.url}/metrics", headers=key | origin).status_code == 403


def test_a_strangers_upload_is_refused_before_it_is_sent(house):
    link = http.client.HTTPConnection("127.0.0.1", house.port, timeout=30)
    link.request("POST", "/api/import", headers={"Content-Length": str(2**28)})
    assert link.getresponse().status == 401
    link.close()


def test_an_oversized_event_ends_only_its_own_socket(either_house):
    """On a bare WebSocket, since Python's Socket.IO client can miss a close that comes while it is acknowledging."""
    house = either_house
    address, cookie = f"ws://127.0.0.1:{house.port}{WEBSOCKET}", house.ann.api.headers["Cookie"]
    with Tab(house.ann) as other, closing(websocket.create_connection(address, cookie=cookie, timeout=30)) as link:
        link.send("40")
        link.send("42" + json.dumps(["watch", {"conversation": "x" * MAX_EVENT_BYTES}]))
        last = next(frame for frame in iter(link.recv_frame, None) if frame.opcode == frame.OPCODE_CLOSE)
        assert int.from_bytes(last.data[:2]) == websocket.STATUS_MESSAGE_TOO_BIG
        chat = Chat(house.ann)
        wait_for(lambda: chat.id in str(other.listings))


def test_a_proxy_is_no_way_round_signing_in(server):
    assert server.api.call("GET", "/conversations", headers={"X-Forwarded-For": "192.0.2.1"}).status_code == 403


def test_on_the_lan_it_answers_to_this_computer_and_finds_its_address_without_a_socket(monkeypatch):
    interfaces = {
        "lo": "127.0.0.1",
        "docker0": "172.17.0.1",
        "eth0": "192.168.0.2",
        "vpn": "10.8.0.2",
        "wl": "192.168.1.7",
    }
    entries = {name: [SimpleNamespace(family=socket.AF_INET, address=each)] for name, each in interfaces.items()}
    entries["wl"] += [SimpleNamespace(family=socket.AF_INET6, address=each) for each in ("fe80::7%wl", "fd00::7")]
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: entries)
    monkeypatch.setattr(
        psutil, "net_if_stats", lambda: {name: SimpleNamespace(isup=name != "eth0") for name in entries}
    )
    monkeypatch.setattr(socket, "gethostname", lambda: "Den")
    monkeypatch.delattr(socket, "socket")
    site = Site(host="0.0.0.0", port=8451)
    assert (site.is_shared, site.url, site.local_url) == (True, "http://192.168.1.7:8451", "http://127.0.0.1:8451")
    assert Site(host="::", port=8451).url == "http://[fd00::7]:8451"  # it does not listen on IPv4

    def check(host, **more):
        environ = {"HTTP_HOST": host, "wsgi.url_scheme": "http", "REMOTE_ADDR": "192.168.1.9"} | more
        site.check(environ)
        return environ["REMOTE_ADDR"]

    assert {check(host, HTTP_X_FORWARDED_FOR="192.0.2.1") for host in ("192.168.1.7:8451", "den", "den.local")} == {
        "192.168.1.9"
    }
    with pytest.raises(ForbiddenError):
        check("den.other.test")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--lan", "--host", "127.0.0.1"], "Nobody on your network"),
        (["--allowed-host", "*"], "is not like"),
        (["--cors-origin", "app.test"], "is not like"),
        (["--tls-cert", APP], "needs both"),
        (["--tls-cert", APP, "--tls-key", APP], "not a certificate"),
    ],
)
def test_bad_flags_get_one_line(tmp_path, tiny, arguments, words):
    server = Server(tmp_path, tiny, *arguments).launch()
    assert server.process.wait(60)
    assert words in server.output()
    assert server.output().count("\n") == 1


@pytest.mark.parametrize("mode", ["gevent", "eventlet"])
def test_https(tmp_path, tiny, certificate, mode):
    house = House(tmp_path, tiny, "--async-mode", mode, "--tls-cert", certificate[0], "--tls-key", certificate[1])
    house.launch()
    try:
        body = {"secret": house.owner_secret(), "name": "Olive", "password": PASSWORD}
        with socket.create_connection(("127.0.0.1", house.port)):  # a client that never shakes hands holds up nobody
            for address in (house.url, house.url.replace("http", "https")):  # no TLS, and no trust in the certificate
                with pytest.raises((requests.ConnectionError, ssl.SSLError)):
                    requests.get(address, timeout=30)
            check_over_https(house.port, certificate[0], "/api/people", body)
        command = [house.process.args[0], APP, "import", APP.parent / "tests/chat/samples/exui.json"]
        subprocess.run([*command, "--sessions-dir", tmp_path], check=True, capture_output=True)
    finally:
        assert house.stop() == 0
    assert "Traceback" not in house.output(), house.output()


def test_the_manuals_nginx_configuration(tmp_path, house, certificate):
    nginx = shutil.which("nginx") or shutil.which("/usr/sbin/nginx") or pytest.skip("needs nginx")
    port = free_port()
    block = re.search(r"```nginx\n(.*?)```", (APP.parent / "docs/guides/sharing.md").read_text(), re.DOTALL)[1]
    block = block.replace("listen 443", f"listen 127.0.0.1:{port}").replace(":8451", f":{house.port}")
    block = block.replace("/etc/ssl/hearth.pem", certificate[0]).replace("/etc/ssl/hearth.key", certificate[1])
    folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = "daemon off; master_process off; pid pid; error_log stderr; events {}"
    (tmp_path / "nginx.conf").write_text(f"{main} http {{ access_log off; {folders} {block} }}")
    proxy = subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"])
    try:
        wait_for(lambda: (tmp_path / "pid").exists() or proxy.poll() is not None)
        browser = check_over_https(port, certificate[0], "/api/session", {"name": house.ann.name, "password": PASSWORD})
        address = f"https://127.0.0.1:{port}"
        assert browser.post(f"{address}/api/attachments", data="word " * 400_000).ok
        asked = {"model": "any", "prompt": "Hello", "max_tokens": 4, "stream": True}
        assert browser.post(f"{address}/v1/completions", json=asked).text.endswith("data: [DONE]\n\n")
        assert browser.get(f"{address}/api/conversations", headers={"Cookie": ""}).status_code == 401
    finally:
        proxy.terminate()
        proxy.wait()
