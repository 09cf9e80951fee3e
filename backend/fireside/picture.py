"""A picture as every layer knows it, and the one way to make one from a file."""

import base64
import hashlib
import io
import os
import re
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pi_heif
from PIL import Image, ImageOps

from fireside.errors import PictureError

MAX_BYTES = 32 * 2**20
MAX_PIXELS = 64_000_000
LONGEST_SIDE = 2048  # a larger picture is shrunk to this, which is as much as any vision tower looks at

PictureSource = str | os.PathLike | bytes | Image.Image  # type: ignore[type-arg]  # also for isinstance

_DECODING = threading.BoundedSemaphore(2)  # a small file can unpack to half a gigabyte
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF")
_SIGNATURES = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|....ftyp(he[iv][cx]|avif|m[is]f1)", re.DOTALL)


@dataclass(frozen=True)
class Picture:
    """An upright RGB JPEG or PNG without metadata."""

    digest: str  # a hash of its bytes
    width: int
    height: int
    read: Callable[[], bytes] = field(compare=False, repr=False)  # a stored one is read only when it is needed


def is_picture(data: bytes) -> bool:
    return bool(_SIGNATURES.match(data))


def media_type(data: bytes) -> str:
    """Of a `Picture`'s bytes."""
    return "image/png" if data.startswith(b"\x89PNG") else "image/jpeg"


def read_picture(data: bytes, name: str = "The picture") -> Picture:
    """Keeps nothing of the file but its pixels, and of an animation only the first frame."""
    if len(data) > MAX_BYTES:
        raise PictureError(f"{name} is larger than {MAX_BYTES >> 20} MB. Shrink it.")
    too_many = PictureError(f"{name} has more than {MAX_PIXELS // 10**6} million pixels. Shrink it.")
    try:
        image = _open(data)
        if image.width * image.height > MAX_PIXELS:
            raise too_many
        is_clean = _is_clean_jpeg(image, data)
        with _DECODING:
            pixels = _flattened(image)
    except Image.DecompressionBombError:
        raise too_many from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error):
        raise PictureError(f"{name} is damaged, or not a JPEG, PNG, WebP, GIF, HEIC or AVIF. Use another.") from None
    return _holding(data, pixels) if is_clean else _encoded(pixels, "PNG" if image.format in ("PNG", "GIF") else "JPEG")


def open_picture(source: PictureSource) -> Picture:
    if isinstance(source, Image.Image):
        return _encoded(_flattened(source.copy()), "PNG")
    if isinstance(source, bytes):
        return read_picture(source)
    try:
        with Path(source).expanduser().open("rb") as file:
            return read_picture(file.read(MAX_BYTES + 1), os.fspath(source))
    except OSError as error:
        raise PictureError(f"{source} cannot be read ({error.strerror}). Give the path of a picture.") from None


def read_data_url(url: str) -> Picture:
    """Any other address is refused, never fetched."""
    header, _, content = url.partition(",")
    if not (header[:5].lower() == "data:" and header.lower().endswith(";base64")):
        raise PictureError("The picture must be given as data:image/...;base64,... since Fireside fetches no address.")
    try:
        data = base64.b64decode(content + "==")
    except ValueError:
        raise PictureError("The picture is not valid base64. Encode it again.") from None
    return read_picture(data)


def _open(data: bytes) -> Image.Image:
    """Reads only the header."""
    if pi_heif.get_file_mimetype(data[:12]).startswith(("image/heic", "image/heif")):
        heif: Image.Image = pi_heif.HeifImageFile(io.BytesIO(data))
        return heif
    return Image.open(io.BytesIO(data), formats=_FORMATS)


def _is_clean_jpeg(image: Image.Image, data: bytes) -> bool:
    """Such a file is kept as it is, so that an export and an import lose nothing."""
    segments = [(kind, len(body)) for kind, body in getattr(image, "applist", ())]
    is_bare = segments == [("APP0", 14)] and data.find(b"\xff\xd9") == len(data) - 2
    return is_bare and image.mode == "RGB" and max(image.size) <= LONGEST_SIDE


def _flattened(image: Image.Image) -> Image.Image:
    image.draft("RGB", (LONGEST_SIDE, LONGEST_SIDE))
    if image.mode.startswith("I"):  # 16 bits of grey, which converting would clip
        image = image.point(lambda value: value / 257)
    if image.mode != (mode := "RGBA" if image.has_transparency_data else "RGB"):  # converting always copies
        image = image.convert(mode)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.LANCZOS)
    image = ImageOps.exif_transpose(image)
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image if image.mode == "RGBA" else None)
    return flat


def _encoded(pixels: Image.Image, format: str) -> Picture:
    buffer = io.BytesIO()
    pixels.save(buffer, format, quality=92, compress_level=3)
    return _holding(buffer.getvalue(), pixels)


def _holding(data: bytes, pixels: Image.Image) -> Picture:
    return Picture(hashlib.sha256(data).hexdigest(), *pixels.size, lambda: data)
