"""A card's assets, by version 3 of the card format: found in the file that it came in, and written out as a CHARX."""

import io
import re
import zipfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import chain, count
from pathlib import PurePosixPath

import msgspec

from fireside.chat.errors import FormatError, TooLargeError
from fireside.chat.library_items import MAX_ASSETS, Asset, Record
from fireside.chat.roleplay import pictures
from fireside.chat.roleplay.cards import as_version_3, data_of
from fireside.chat.roleplay.fields import Document, Skip, one_line
from fireside.chat.store import assets as rows
from fireside.chat.store.transaction import Transaction

CHARX_CARD = "card.json"
MAX_CHARX_BYTES = 128 * 2**20

_EMBEDDED = "embeded://"  # so the specification spells it
_INSIDE = re.compile(r"(?:embedd?ed://|__asset:)(.*)", re.IGNORECASE | re.DOTALL)
_PICTURE_SUFFIX = re.compile(r"\.(a?png|jpe?g|webp|gif|avif)$", re.IGNORECASE)


def named(type: str, name: str, data: bytes) -> Asset:
    """A picture that comes from no CHARX, at the path where one would hold it."""
    name = one_line(_PICTURE_SUFFIX.sub("", name))
    folder, stem = (re.sub(r"[^\w-]", "_", part)[:60] or "other" for part in (type, name))
    return Asset(f"assets/{folder}/images/{stem}.{pictures.suffix(data)}", type, name, data)


def gather(card: Document, files: Mapping[str, bytes], skip: Skip) -> tuple[bytes | None, tuple[Asset, ...]]:
    """The portrait that the card names, and its other assets. A file that it does not name is kept with no type."""
    portrait, unnamed = None, dict(files)
    found: dict[str | Asset, Asset] = {}
    icon = _main_icon(_entries(card))
    for entry in _entries(card):
        uri, path = str(entry.get("uri")), _path(entry)
        type, name = str(entry.get("type")).lower().replace("expression", "emotion"), str(entry.get("name") or "")
        if uri.lower().startswith("http"):
            skip(f"{'Portraits' if entry is icon else 'Assets'} on the web, which are never fetched")
        data = _from_data_uri(uri) if uri.startswith("data:") else files.get(path)
        unnamed.pop(path, None)
        if entry is icon:
            portrait = data
        elif data is not None:
            asset = named(one_line(type), name, data)
            if uri.startswith(_EMBEDDED):
                found.setdefault(path, msgspec.structs.replace(asset, path=path))
            else:
                found[asset] = asset
        elif path:
            skip("Assets that a card names and its file lacks")
    return portrait, (*found.values(), *(Asset(path, "", "", data) for path, data in unnamed.items()))


def check(assets: tuple[Asset, ...], file: str, skip: Skip) -> tuple[Asset, ...]:
    """Each at a path of its own, and without those that would lead out of the folder where an export is unpacked."""
    _check_room([len(asset.data) for asset in assets], file)
    safe: dict[str, Asset] = {}
    for asset in dict.fromkeys(assets):
        if _is_safe(asset.path):
            asset = _at_free_path(asset, safe)
            safe[asset.path] = asset
        else:
            skip("Assets whose path is not a plain one inside the card")
    return tuple(safe.values())


def store(db: Transaction, item: str, assets: tuple[Asset, ...]) -> None:
    for asset in assets:
        rows.add(db, item, asset, is_picture=bool(asset.type) and pictures.can_show(asset.data))


def put(db: Transaction, item: str, asset: Asset) -> None:
    """In place of any of its type and name."""
    for old in rows.listed(db, item):
        if (old.type, old.name) == (asset.type, asset.name):
            rows.delete(db, item, old.id)
    sizes = {each.path: each.size for each in rows.listed(db, item)}
    _check_room([len(asset.data), *sizes.values()], "This card")
    store(db, item, (_at_free_path(asset, sizes),))


def as_charx(record: Record) -> bytes:
    """The card's list of assets is brought into line with the files that it has now, and the rest is untouched."""
    card = as_version_3(record.document)
    entries = _entries(card)
    icon, assets = _main_icon(entries), list(record.assets)
    if record.picture:
        portrait = named("icon", "main", record.picture)
        if icon and _is_safe(path := _path(icon)) and PurePosixPath(path).suffix == PurePosixPath(portrait.path).suffix:
            portrait = msgspec.structs.replace(portrait, path=path)
        assets.insert(0, portrait)
        entries = [entry for entry in entries if entry is not icon or _path(entry) == portrait.path]
    files = {asset.path: asset for asset in reversed(assets)}
    kept = [each for each in entries if _path(each) in files or not (_path(each) or _is_inline(each))]
    known = set(map(_path, kept))
    listed = kept + [_entry(asset) for asset in assets if asset.type and asset.path not in known]
    if listed != _entries(card):
        card = card | {"data": data_of(card) | {"assets": listed}}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as bundle:
        bundle.writestr(CHARX_CARD, msgspec.json.encode(card), zipfile.ZIP_DEFLATED)
        for asset in reversed(files.values()):
            bundle.writestr(asset.path, asset.data)
    return buffer.getvalue()


def _at_free_path(asset: Asset, taken: Collection[str]) -> Asset:
    """A card may have several pictures of one name, and `named` gives `joy!` and `joy?` the same path."""
    path = PurePosixPath(asset.path)
    numbered = (str(path.with_stem(f"{path.stem}_{number}")) for number in count(len(taken)))
    free = next(each for each in chain([asset.path], numbered) if each not in taken)
    return msgspec.structs.replace(asset, path=free)


def _entries(card: Document) -> list[Document]:
    assets = data_of(card).get("assets")
    return [entry for entry in assets if isinstance(entry, dict)] if isinstance(assets, list) else []


def _entry(asset: Asset) -> Document:
    suffix = PurePosixPath(asset.path).suffix.removeprefix(".").lower()
    return {"type": asset.type, "uri": _EMBEDDED + asset.path, "name": asset.name, "ext": suffix or "unknown"}


def _main_icon(entries: list[Document]) -> Document | None:
    icons = (entry for entry in entries if entry.get("type") == "icon")
    return min(icons, key=lambda icon: icon.get("name") != "main", default=None)


def _path(entry: Document) -> str:
    """Empty unless it is in the card's own file."""
    return inside[1] if (inside := _INSIDE.fullmatch(str(entry.get("uri")))) else ""


def _is_inline(entry: Document) -> bool:
    return str(entry.get("uri")).startswith("data:")


def _from_data_uri(uri: str) -> bytes:
    with suppress(ValueError):
        return pictures.from_base64(uri.partition(",")[2].encode())
    raise FormatError("A picture in the card is not valid base64. Export it again.")


def _is_safe(path: str) -> bool:
    is_plain = path.isprintable() and not {"\\", ":"} & set(path) and not {"", ".", ".."} & set(path.split("/"))
    return is_plain and path != CHARX_CARD and len(path) <= 1024


def _check_room(sizes: list[int], file: str) -> None:
    if len(sizes) > MAX_ASSETS or sum(sizes) > MAX_CHARX_BYTES:
        raise TooLargeError(
            f"{file} has over {MAX_ASSETS:,} assets or {MAX_CHARX_BYTES >> 20} MB of them. Take some out."
        )
