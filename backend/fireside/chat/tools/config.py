"""Checks an `mcpServers` entry, and keeps its secrets out of what others see."""

import re
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from fireside.chat.store.tool_servers import ServerConfig
from fireside.errors import OptionError

MAX_NAME = 64
MIN_SECRET = 8  # characters: hiding shorter ones would garble ordinary words
HIDDEN = "[hidden]"

_SECRET_NAME = re.compile("key|token|secret|pass|auth|credential|cookie", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")


def check(name: str, config: ServerConfig) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME) or "/" in name or not name.strip("."):
        raise OptionError(f"{name!r:.80} cannot name a server. Use up to {MAX_NAME} characters, and no slash.")
    if bool(config.command) == bool(config.url):
        raise OptionError(f"Give {name} either a `command` or a `url`.")
    if config.type == "sse":
        raise OptionError(f"{name} uses the older SSE transport. Give its streamable HTTP address, often ending /mcp.")
    if config.url and not _host(config.url):
        raise OptionError(f"The `url` of {name} must be an address that begins with http:// or https://.")


def target(config: ServerConfig) -> str:
    """Enough to recognise it by. Arguments and the rest of an address often hold keys."""
    return Path(config.command).name if config.command else _host(config.url)


def redact(text: str, config: ServerConfig) -> str:
    """Servers echo credentials, most often when they refuse one."""
    named = [*config.env.items(), *config.headers.items(), *parse_qsl(urlsplit(config.url).query)]
    for flag, following in zip(config.args, [*config.args[1:], ""], strict=False):
        name, *value = re.split("=|: ", flag, maxsplit=1)
        named += [(name, value[0] if value else following)] if value or flag.startswith("-") else []
    secrets = [word for name, value in named if _SECRET_NAME.search(name) for word in str(value).split()]
    secrets += _URL_PASSWORD.findall(" ".join([config.url, *config.args, *map(str, config.env.values())]))
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN) if len(secret) >= MIN_SECRET else text
    return text


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return parts.netloc.rpartition("@")[2] if parts.scheme in ("http", "https") else ""
