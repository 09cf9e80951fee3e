"""The page and its files."""

import gzip
import mimetypes
import os
from functools import lru_cache
from pathlib import Path

from flask import Response, abort, request
from werkzeug.security import safe_join

from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("page", who=Who.ANYONE)

# A wheel holds the page inside the package, and a checkout holds it beside backend/.
_PACKAGE = Path(__file__).resolve().parents[2]
FOLDER = _PACKAGE / "webui" if (_PACKAGE / "webui").is_dir() else _PACKAGE.parents[1] / "webui"

# Named here because Windows takes types from its registry, where they are often wrong.
_TEXT_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".json": "application/json",
    ".webmanifest": "application/manifest+json",
}
_PREVIEW_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; font-src data:; media-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'; sandbox allow-same-origin"
)


@routes.get("/")
@routes.get(
    "/<any(account, join, people, characters, personas, lorebooks, models, status, tools, trash, notepad):view>"
)
@routes.get("/<any(archive, about):view>")
@routes.get("/<any(c, notepad, projects):view>/<id>")
def index(view: str = "", id: str = "") -> Response:
    return _send(FOLDER / "templates" / "index.html")


@routes.get("/preview")
def preview() -> Response:
    response = _send(FOLDER / "templates" / "preview.html")
    response.headers["Content-Security-Policy"] = _PREVIEW_POLICY
    response.headers["X-DNS-Prefetch-Control"] = "off"
    return response


@routes.get("/static/<path:name>")
def static(name: str) -> Response:
    return _send(Path(safe_join(str(FOLDER / "static"), name) or abort(404)))


def is_built() -> bool:
    return (FOLDER / "static" / "built").is_dir()


def _send(path: Path) -> Response:
    """The browser asks each time whether its copy is still good, so an upgrade never mixes old files with new."""
    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises for a name that is too long)
        abort(404)
    changed = path.stat().st_mtime_ns
    is_compressed = path.suffix in _TEXT_TYPES and request.accept_encodings["gzip"] > 0
    media_type = _TEXT_TYPES.get(path.suffix) or mimetypes.guess_type(path)[0] or "application/octet-stream"
    response = Response(_compressed(path, changed) if is_compressed else path.read_bytes(), mimetype=media_type)
    if is_compressed:
        response.content_encoding = "gzip"
    response.cache_control.no_cache = True
    response.set_etag(f"{changed:x}-{response.content_length:x}")
    response.make_conditional(request)
    return response


@lru_cache(maxsize=512)
def _compressed(path: Path, changed: int) -> bytes:
    return gzip.compress(path.read_bytes(), mtime=0)
