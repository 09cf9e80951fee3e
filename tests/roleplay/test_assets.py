"""A card's assets in and out of a real database."""

import base64
import io
import json
import zipfile
from contextlib import closing

import pytest
from msgspec.structs import replace

from fireside.chat.errors import TooLargeError
from fireside.chat.records import OWNER
from fireside.chat.roleplay import card_assets, library, pictures
from fireside.chat.store import assets, catalogue
from fireside.chat.store import library as rows
from fireside.chat.store.database import Database
from fireside.chat.transfer.exporting import export_items
from tests.roleplay.test_files import V1, V2, bring, content, exported, picture, png, zipped
from tests.support import history


def entry(type, name, path):
    return {"type": type, "name": name, "ext": path.rpartition(".")[2], "uri": f"embeded://{path}"}


def card_with(*entries, **data):
    return {"spec": "chara_card_v3", "spec_version": "3.0", "data": V2["data"] | {"assets": list(entries)} | data}


FILES = {
    "a/face.png": picture(),
    "a/joy.webp": picture("WEBP"),
    "a/inn.jpg": picture("JPEG"),
    "a/theme.mp3": b"ID3 a tune",
    "module.risum": b"\0\1",
}
CARD = card_with(
    entry("icon", "main", "a/face.png"),
    entry("emotion", "joy", "a/joy.webp"),
    entry("background", "main", "a/inn.jpg"),
    entry("x_music", "theme", "a/theme.mp3") | {"loop": True},
    {"type": "user_icon", "name": "me", "ext": "png", "uri": "ccdefault:"},
    extensions={"fav": True},
)
CHARX = zipped({"card.json": CARD, **FILES})


def unpacked(data):
    bundle = zipfile.ZipFile(io.BytesIO(data))
    files = {name: bundle.read(name) for name in bundle.namelist()}
    return json.loads(files.pop("card.json")), files


def kept(database, item):
    with database.read() as db:
        return [(each.type, each.name, each.is_picture) for each in assets.listed(db, item.id)]


def test_a_charx_comes_out_as_it_went_in_by_every_way(database, tmp_path):
    report = bring(database, CHARX)
    (item,) = report.library
    assert report.skipped == []
    assert kept(database, item) == [
        ("emotion", "joy", 1),
        ("background", "main", 1),
        ("x_music", "theme", 0),
        ("", "", 0),
    ]
    assert unpacked(exported(database, item, "charx")) == (CARD, FILES)
    assert bring(database, CHARX).duplicates == 1
    with database.read() as db:
        ways = history.exported(database), export_items(db, OWNER, "character", [item.id])
    for file in ways:
        (tmp_path / file.name).mkdir()
        with closing(Database(tmp_path / file.name)) as other:
            (copy,) = bring(other, file.data, file.name).library
            assert unpacked(exported(other, copy, "charx")) == (CARD, FILES)
            with other.read() as db:
                assert catalogue.favourites(db, OWNER) == {copy.id}


def test_an_export_lists_the_files_that_the_card_has_now(database):
    (item,) = bring(database, CHARX).library
    with database.write() as db:
        card_assets.put(db, item.id, card_assets.named("emotion", "joy.png", picture()))
        assets.delete(db, item.id, assets.listed(db, item.id)[0].id)
        rows.set_portrait(db, item.id, picture("JPEG"), b"small")
    card, files = unpacked(exported(database, item, "charx"))
    assert card["data"]["assets"] == [
        *CARD["data"]["assets"][3:],
        entry("icon", "main", "assets/icon/images/main.jpg"),
        entry("emotion", "joy", "assets/emotion/images/joy.png"),
    ]
    assert set(files) == {"assets/icon/images/main.jpg", "assets/emotion/images/joy.png", "a/theme.mp3", "module.risum"}


@pytest.mark.parametrize("way", ["data", "chunk"])
def test_assets_inside_a_json_or_a_png_are_found(database, way):
    text = base64.b64encode(picture("GIF")).decode()
    uri = f"data:image/gif;base64,{text}" if way == "data" else "__asset:0"
    card = card_with({"type": "expression", "name": "fear", "ext": "gif", "uri": uri})
    (item,) = bring(database, card if way == "data" else png(ccv3=card, **{"chara-ext-asset_:0": text})).library
    assert kept(database, item) == [("emotion", "fear", 1)]
    card, files = unpacked(exported(database, item, "charx"))
    assert card["data"]["assets"][-1] == entry("emotion", "fear", "assets/emotion/images/fear.gif")
    assert files["assets/emotion/images/fear.gif"] == picture("GIF")


def test_the_assets_in_a_png_do_not_count_towards_its_portraits_size(database, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PICTURE_BYTES", 1000)
    card = card_with({"type": "x_music", "name": "theme", "uri": "__asset:0"})
    file = png(ccv3=card, **{"chara-ext-asset_:0": base64.b64encode(bytes(2000)).decode()})
    (item,) = bring(database, file).library
    assert list(unpacked(exported(database, item, "charx"))[1].values()) == [picture(), bytes(2000)]


def test_no_picture_is_lost_to_another_of_a_like_name(database):
    names = ["joy", "joy", "😀", "😢"]
    drawn = [picture(size=(side, side)) for side in range(1, 6)]
    uris = [f"data:image/png;base64,{base64.b64encode(each).decode()}" for each in drawn[:4]]
    card = card_with(*({"type": "emotion", "name": name, "uri": uri} for name, uri in zip(names, uris, strict=True)))
    (item,) = bring(database, card).library
    assert bring(database, card).duplicates == 1
    with database.write() as db:
        card_assets.put(db, item.id, card_assets.named("emotion", "😠", drawn[4]))
    card, files = unpacked(exported(database, item, "charx"))
    listed = [(each["name"], files[each["uri"].removeprefix("embeded://")]) for each in card["data"]["assets"]]
    assert listed == list(zip([*names, "😠"], drawn, strict=True))


@pytest.mark.parametrize("card", [V1, V2])
def test_an_older_card_becomes_a_charx_of_version_3(database, card):
    (item,) = bring(database, png(chara=card)).library
    charx = exported(database, item, "charx")
    (again,) = bring(database, charx).library
    assert unpacked(charx)[0]["spec"] == "chara_card_v3"
    assert content(database, again) == content(database, item)
    assert again.portrait


def test_what_cannot_be_kept_is_named(database):
    web = {"type": "emotion", "name": "far", "uri": "https://example.org/far.png"}
    card = card_with(web, entry("emotion", "lost", "lost.png"), entry("emotion", "up", "../up.png"), 7)
    report = bring(database, zipped({"card.json": card, "../up.png": picture(), "/root.txt": b""}))
    assert report.skipped == [
        "Assets on the web, which are never fetched",
        "Assets that a card names and its file lacks",
        "Assets whose path is not a plain one inside the card (2)",
    ]
    assert unpacked(exported(database, report.library[0], "charx")) == (card_with(web), {})


def test_too_many_assets_are_refused(database):
    (item,) = bring(database, CHARX).library
    with database.read() as db:
        record = rows.take(db, item.id)
    with pytest.raises(TooLargeError, match="over 5,000 assets"):
        library.validate(replace(record, assets=record.assets * 1251), "Ann")
