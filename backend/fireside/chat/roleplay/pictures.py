"""Portraits, and the PNG chunks that carry a card."""

import base64
import io
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress

from PIL import Image, ImageOps

from fireside.chat.errors import FormatError, TooLargeError

PNG = b"\x89PNG\r\n\x1a\n"
MAX_PICTURE_BYTES = 16 * 2**20
MAX_PIXELS = 32_000_000
THUMBNAIL, LARGE = (400, 600), (1920, 1440)

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "AVIF")
_SIGNATURES = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|....ftyp(heic|avif|mif1)", re.DOTALL)
_DAMAGED = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)
_CARD_KEYWORDS = (b"ccv3", b"chara")  # the better one first
_ASSET_KEYWORD = b"chara-ext-asset_:"
_BLANK_COLOUR = "#8a7f76"


def is_picture(data: bytes) -> bool:
    return bool(_SIGNATURES.match(data))


def suffix(data: bytes) -> str:
    """Of its file's name, by what it is."""
    try:
        return str(Image.open(io.BytesIO(data), formats=_FORMATS).format).lower().replace("jpeg", "jpg")
    except (*_DAMAGED, Image.DecompressionBombError):
        return "unknown"


def can_show(data: bytes) -> bool:
    """By its header alone, since a card may bring thousands."""
    return len(data) <= MAX_PICTURE_BYTES and suffix(data) != "unknown"


def thumbnail(picture: bytes, name: str, size: tuple[int, int] = THUMBNAIL) -> bytes:
    """A WebP within `size`. Browsers get only this, so of a stranger's file just the pixels reach them."""
    if len(picture) > MAX_PICTURE_BYTES:
        raise TooLargeError(f"The picture in {name} is larger than {MAX_PICTURE_BYTES >> 20} MB. Shrink it.")
    too_many = TooLargeError(f"The picture in {name} has more than {MAX_PIXELS // 10**6} million pixels. Shrink it.")
    try:
        image = Image.open(io.BytesIO(picture), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise too_many
        small = _upright(image)
        small.thumbnail(size)
        return _saved(small, "WEBP")
    except Image.DecompressionBombError:
        raise too_many from None
    except _DAMAGED:
        raise FormatError(f"The picture in {name} is damaged, or not a PNG, JPEG, WebP or GIF. Use another.") from None


def as_jpeg(picture: bytes, size: tuple[int, int]) -> bytes:
    """For e-book readers, of which many know no newer format. The picture has been checked."""
    image = _upright(Image.open(io.BytesIO(picture), formats=_FORMATS)).convert("RGBA")
    image.thumbnail(size)
    return _saved(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"), "JPEG")


def split_card(png: bytes, name: str, max_bytes: int) -> tuple[bytes | None, bytes]:
    """The card's JSON, if there is one, and the picture without it."""
    found, kept = {}, [PNG]
    for kind, body, whole in _chunks(png):
        keyword, _, text = body.partition(b"\0") if kind in (b"tEXt", b"zTXt", b"iTXt") else (b"", b"", b"")
        if keyword.lower() in _CARD_KEYWORDS:
            found[keyword.lower()] = kind, text
        else:
            kept.append(whole)
    for keyword in _CARD_KEYWORDS:
        if keyword in found:
            try:
                return from_base64(_unpacked(*found[keyword], 2 * max_bytes)), b"".join(kept)
            except (ValueError, zlib.error):
                raise FormatError(f"The card in {name} is not valid base64. Download or export it again.") from None
    return None, png


def split_assets(png: bytes) -> tuple[dict[str, bytes], bytes]:
    """The files that RisuAI puts in a card's PNG, by path and without any that is damaged, and the portrait.

    That keeps them if it has room, so that the card's export as PNG has them too.
    """
    files, pixels = {}, [PNG]
    for kind, body, whole in _chunks(png):
        if kind == b"tEXt" and body.startswith(_ASSET_KEYWORD):
            path, _, text = body.removeprefix(_ASSET_KEYWORD).partition(b"\0")
            with suppress(ValueError):
                files[path.decode()] = from_base64(text)
        else:
            pixels.append(whole)
    return files, png if len(png) <= MAX_PICTURE_BYTES else b"".join(pixels)


def with_card(picture: bytes | None, card: bytes, keywords: Sequence[bytes]) -> bytes:
    if picture is None:
        picture = _saved(Image.new("RGB", THUMBNAIL, _BLANK_COLOUR), "PNG")
    elif not picture.startswith(PNG):
        picture = _saved(_upright(Image.open(io.BytesIO(picture), formats=_FORMATS)), "PNG")
    pixels = [
        whole
        for kind, body, whole in _chunks(picture)
        if kind != b"IEND" and body[:6].partition(b"\0")[0].lower() not in _CARD_KEYWORDS
    ]
    texts = [_chunk(b"tEXt", keyword + b"\0" + base64.b64encode(card)) for keyword in keywords]
    return b"".join([PNG, *pixels, *texts, _chunk(b"IEND", b"")])


def from_base64(text: bytes) -> bytes:
    """Raises ValueError. Line breaks and missing padding do no harm."""
    bare = b"".join(text.split()).rstrip(b"=")
    return base64.b64decode(bare + b"=" * (-len(bare) % 4), validate=True)


def _chunks(png: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Each one's type, its data and the whole of it, as far as the file is complete."""
    start, kind = len(PNG), b""
    while png.startswith(PNG) and kind != b"IEND" and start + 12 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, start)
        end = start + 12 + length
        if end > len(png) or not kind.isalpha():
            return
        yield kind, png[start + 8 : end - 4], png[start:end]
        start = end


def _chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def _unpacked(kind: bytes, text: bytes, max_bytes: int) -> bytes:
    """Picture editors turn a plain text chunk into one of the other two kinds."""
    is_packed = kind == b"zTXt" or (kind == b"iTXt" and text.startswith(b"\1"))
    text = text[1:] if kind == b"zTXt" else text[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else text
    return zlib.decompressobj().decompress(text, max_bytes) if is_packed else text


def _upright(image: Image.Image) -> Image.Image:
    return ImageOps.exif_transpose(image).convert("RGBA" if image.has_transparency_data else "RGB")


def _saved(image: Image.Image, format: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format)
    return buffer.getvalue()
