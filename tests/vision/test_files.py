import io
import random
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image, PngImagePlugin

from fireside.checkpoints.files import choose_projectors
from fireside.errors import PictureError
from fireside.picture import is_picture, open_picture, read_data_url, read_picture
from tests.support.vision import blotches, data_url, file_of

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


def sideways(format):
    """Red on the left and blue on the right, with a place, a maker and an order to turn it clockwise."""
    if format == "HEIC":  # the same, written by pillow-heif, whose encoder is no dependency
        return Path(__file__).with_name("sideways.heic").read_bytes()
    image, exif = Image.new("RGB", (96, 64), BLUE), Image.Exif()
    image.paste(RED, (0, 0, 48, 64))
    exif[0x112], exif[0x10F] = 6, "SecretCam"
    exif.get_ifd(0x8825).update({1: "N", 2: (51.0, 30.0, 0.0)})
    return file_of(image, format, exif=exif)


def pixels_of(picture):
    return Image.open(io.BytesIO(picture.read()))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIC"])
def test_a_photo_is_turned_upright_and_keeps_no_metadata(format):
    data = sideways(format)
    assert is_picture(data)
    assert b"SecretCam" in data
    picture = read_picture(data)
    image = pixels_of(picture)
    assert (picture.width, picture.height) == image.size == (64, 96)
    assert image.getpixel((32, 10)) == pytest.approx(RED, abs=12)
    assert image.getpixel((32, 86)) == pytest.approx(BLUE, abs=12)
    assert not image.getexif()
    assert b"SecretCam" not in picture.read()
    assert read_picture(picture.read()) == picture


def test_nothing_else_in_a_file_is_kept():
    image, notes = blotches(40, 30), PngImagePlugin.PngInfo()
    notes.add_text("Place", "Secret")
    files = [file_of(image, pnginfo=notes), file_of(image, "GIF", comment="Secret")]
    files += [file_of(image, "JPEG", **{field: b"Secret"}) for field in ("comment", "xmp", "icc_profile")]
    for data in [*files, file_of(image, "JPEG") + b"Secret\xff\xd9"]:
        assert b"Secret" in data
        assert b"Secret" not in read_picture(data).read()


@pytest.mark.parametrize(
    ("data", "colour"),
    [
        (file_of(Image.new("RGBA", (8, 8), (0, 0, 0, 0))), WHITE),
        (file_of(Image.new("P", (8, 8), 0), "GIF", transparency=0), WHITE),
        (file_of(Image.new("I;16", (8, 8), 128 * 257)), (128, 128, 128)),
        (file_of(Image.new("1", (8, 8), 1)), WHITE),
        (file_of(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"), RED),
        (file_of(Image.new("RGB", (8, 8), RED), "GIF", append_images=[Image.new("RGB", (8, 8), BLUE)]), RED),
    ],
    ids=["transparent", "transparent GIF", "16 bits", "1 bit", "CMYK", "animated"],
)
def test_every_kind_of_pixel_becomes_rgb(data, colour):
    assert pixels_of(read_picture(data)).getpixel((4, 4)) == pytest.approx(colour, abs=3)


def test_a_large_picture_is_shrunk_and_a_huge_one_is_refused_from_its_header():
    picture = read_picture(file_of(Image.new("RGB", (5000, 100)), "JPEG"))
    assert (picture.width, picture.height) == (2048, 41)
    for side in 8001, 20_000:
        with pytest.raises(PictureError, match=r"a\.png has more than 64 million pixels"):
            read_picture(file_of(Image.new("1", (side, side)), compress_level=1)[:200], "a.png")
    with pytest.raises(PictureError, match="larger than 32 MB"):
        read_picture(bytes(32 * 2**20 + 1))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIC"])
@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, about spoiled EXIF
def test_a_spoiled_file_is_read_or_refused_in_words(format):
    data, chance = sideways(format), random.Random(0)
    with pytest.raises(PictureError, match="damaged"):
        read_picture(data[:30])
    for _ in range(60):
        spoiled = bytearray(data)
        spoiled[chance.randrange(len(data))] = chance.randrange(256)
        with suppress(PictureError):
            assert pixels_of(read_picture(bytes(spoiled))).mode == "RGB"


def test_each_way_to_give_a_picture_gives_the_same(tmp_path):
    image, path = blotches(40, 30), tmp_path / "a.png"
    image.save(path)
    given = [*map(open_picture, [image, path, str(path), path.read_bytes()]), read_data_url(data_url(file_of(image)))]
    assert len(set(given)) == 1
    with pytest.raises(PictureError, match=r"b\.png cannot be read"):
        open_picture(tmp_path / "b.png")
    with pytest.raises(PictureError, match="fetches no address"):
        read_data_url(path.as_uri())


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["mmproj-F32.gguf", "mmproj-F16.gguf", "Fox-Q8_0.gguf"], ["mmproj-F16.gguf", "mmproj-F32.gguf"]),
        (["mmproj-F16.gguf", "Fox.mmproj-Q8_0.gguf"], ["Fox.mmproj-Q8_0.gguf", "mmproj-F16.gguf"]),
        (["mmproj-Owl-f16.gguf", "Owl-Q4_0.gguf", "._mmproj-F16.gguf"], []),
        (["mmproj-Base-f16.gguf"], ["mmproj-Base-f16.gguf"]),
    ],
)
def test_a_model_takes_its_own_projector_and_never_a_neighbours(names, expected):
    assert choose_projectors([*names, "Fox-Q4_K_M.gguf"], "Fox-Q4_K_M.gguf") == expected
