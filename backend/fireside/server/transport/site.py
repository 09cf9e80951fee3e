"""Where the server is: the names that it answers to, the pages that may call it, and its address for others."""

import ipaddress
import re
import socket
from dataclasses import dataclass
from wsgiref.types import WSGIEnvironment

import psutil

from fireside.errors import OptionError
from fireside.server.errors import ForbiddenError

_HOST = r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?P<port>:\d{1,5})?"
_ADDRESS = re.compile(rf"(?P<scheme>[a-z][a-z0-9+.-]*://)?{_HOST}/?")
_PROXY_HEADERS = ("HTTP_FORWARDED", "HTTP_X_FORWARDED_FOR", "HTTP_X_FORWARDED_HOST", "HTTP_X_REAL_IP")
_API_PATHS_AT_ROOT = ("/completion", "/tokenize", "/detokenize", "/tokenizer_info", "/props")
_VIRTUAL_INTERFACES = ("docker", "br-", "veth", "vEthernet", "virbr", "vmnet", "vboxnet", "tun", "utun")


@dataclass(frozen=True, kw_only=True)
class Site:
    host: str  # what it listens on
    port: int
    is_tls: bool = False
    allowed_hosts: tuple[str, ...] = ()  # names, or whole addresses
    cors_origins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for host in self.allowed_hosts:
            if not _ADDRESS.fullmatch(host.lower()):
                raise OptionError(f"--allowed-host {host} is not like hearth.example or https://hearth.example.")
        for origin in self.cors_origins:
            if not ((parts := _ADDRESS.fullmatch(origin.lower())) and parts["scheme"]):
                raise OptionError(f"--cors-origin {origin} is not like https://app.example or http://localhost:3000.")

    @property
    def is_shared(self) -> bool:
        """If so, everyone signs in, on this computer too: a proxy makes every client look local."""
        return bool(self.allowed_hosts) or not is_loopback(self.host)

    @property
    def local_url(self) -> str:
        return self._url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host))

    @property
    def url(self) -> str:
        """The address to give to others."""
        if self.allowed_hosts and (parts := _ADDRESS.fullmatch(self.allowed_hosts[0].lower())):
            own = self._url(_name(parts), parts["port"])
            return parts[0].rstrip("/") if parts["scheme"] else own
        family = {"0.0.0.0": socket.AF_INET, "::": socket.AF_INET6}.get(self.host)
        return self._url(address) if family and (address := lan_address(family)) else self.local_url

    def url_like(self, environ: WSGIEnvironment) -> str:
        """The address that a request used, unless that would work only on this computer."""
        host = environ["HTTP_HOST"].lower()
        parts = re.fullmatch(_HOST, host)
        return f"{environ['wsgi.url_scheme']}://{host}" if parts and not is_loopback(_name(parts)) else self.url

    def check(self, environ: WSGIEnvironment) -> str | None:
        """Refuse what another website made the browser send. Returns the origin, if it is a permitted foreign one.

        A site that points its own name at this machine has an Origin that matches its Host, so Host is checked as well.
        """
        host = environ.get("HTTP_HOST", "").lower()
        parts = re.fullmatch(_HOST, host)
        if not parts or not self._answers_to(_name(parts)):
            raise ForbiddenError("Fireside does not answer to that host name. Start it with --allowed-host NAME.")
        self._see_through_proxy(environ)
        origin: str | None = environ.get("HTTP_ORIGIN")
        if origin is None or origin.lower() == f"{environ['wsgi.url_scheme']}://{host}":
            return None
        permitted = (each.lower().rstrip("/") for each in self.cors_origins)
        if is_api(environ["PATH_INFO"]) and origin.lower() in permitted:
            return origin
        raise ForbiddenError("Fireside answers only its own page. --cors-origin opens the APIs to another site's.")

    def _answers_to(self, name: str) -> bool:
        listed = (_name(parts) for host in self.allowed_hosts if (parts := _ADDRESS.fullmatch(host.lower())))
        if is_loopback(name) or name in listed:
            return True
        # No website can take a bare address for its name, and this computer's may change while it serves.
        computer = socket.gethostname().lower().removesuffix(".local")
        return not is_loopback(self.host) and (bool(_ip(name)) or name in (self.host, computer, f"{computer}.local"))

    def _see_through_proxy(self, environ: WSGIEnvironment) -> None:
        """Any proxy may say that the browser used HTTPS. Only one on this computer may say who the client is."""
        if not self.is_shared and any(header in environ for header in _PROXY_HEADERS):
            raise ForbiddenError("Behind a proxy, people must sign in. Start Fireside with --allowed-host NAME.")
        if environ.get("HTTP_X_FORWARDED_PROTO") == "https":
            environ["wsgi.url_scheme"] = "https"
        if is_loopback(environ.get("REMOTE_ADDR", "")) and (chain := environ.get("HTTP_X_FORWARDED_FOR")):
            environ["REMOTE_ADDR"] = chain.rpartition(",")[2].strip()

    def _url(self, host: str, port: str | None = None) -> str:
        scheme = "https" if self.is_tls else "http"
        return f"{scheme}://{f'[{host}]' if ':' in host else host}{port or f':{self.port}'}"


def is_api(path: str) -> bool:
    """Whether it is of another vendor's API, as against the page's own."""
    return path.startswith("/v1/") or path in _API_PATHS_AT_ROOT


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := _ip(host)) else host == "localhost"


def lan_address(family: socket.AddressFamily) -> str | None:
    """The likeliest of this computer's addresses, read from its interfaces: a home network's before a container's."""
    is_up = {name: stats.isup for name, stats in psutil.net_if_stats().items()}
    ranked = [
        (name.startswith(_VIRTUAL_INTERFACES), not address.is_private, not str(address).startswith("192.168."), address)
        for name, entries in psutil.net_if_addrs().items()
        for address in (ipaddress.ip_address(each.address) for each in entries if each.family == family)
        if is_up.get(name) and not (address.is_loopback or address.is_link_local)
    ]
    return str(min(ranked)[-1]) if ranked else None


def _name(parts: re.Match[str]) -> str:
    return parts["address"] or parts["name"]


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
