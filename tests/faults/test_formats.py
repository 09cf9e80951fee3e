"""A data folder and an export of each format that there has been open whole."""

import json
import shutil

import pytest
import requests

from fireside.chat.store import file, schema
from tests.faults.formats.make import HERE
from tests.faults.stored import column
from tests.support.people import House, Person
from tests.support.server import Server, wait_for

VERSIONS = range(1, len(schema.MIGRATIONS) + 1)


def tables(path):
    return [sql.split() for sql in column(path, "SELECT sql FROM sqlite_schema WHERE sql NOTNULL ORDER BY name")]


def part_like(now, then):
    """`now` without the fields that have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {name: part_like(now[name], then[name]) for name in then if name in now}
    if isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        return list(map(part_like, now, then))
    return now


@pytest.mark.parametrize("version", VERSIONS)
def test_everything_is_there_and_the_cut_reply_goes_on(tmp_path, tiny, database, version):
    said = json.loads((HERE / f"{version}.json").read_bytes())
    (data := tmp_path / "old").mkdir()
    shutil.copy(HERE / f"{version}.db", data / "fireside.db")
    house = House(data, None).start(wait=False)
    try:
        for name in ("Ann", "Olive"):
            api = Person(house, house.sign_in(name)).api
            assert part_like({path: api.get(path) for path in said[name]}, said[name]) == said[name]
        (long,) = (each for each in said["Olive"]["/export"]["conversations"] if each["summary"])
        assert [each["text"] for each in api.get(f"/conversations/{long['id']}/memory")["chapters"]] == ["So far"]
        api.put("/model", {"model": str(tiny), "options": {"threads": 1}})
        (cut,) = (each for each in said["Olive"]["/export"]["conversations"] if each["title"] == "Cut")
        path, reply = f"/conversations/{cut['id']}", cut["messages"][-1]
        api.post(f"{path}/messages/{reply['id']}/continue")
        wait_for(lambda: len(api.get(f"{path}/messages")[-1]["content"]) > len(reply["content"]))
        assert requests.get(f"{house.url}/v1/models", headers={"Authorization": f"Bearer {said['key']}"}).ok
    finally:
        house.stop()
    assert file.inspect(data / "fireside.db", "integrity_check") == len(schema.MIGRATIONS)
    backed_up = [file.inspect(each) for each in data.glob("backups/upgrade-*.db")]
    assert backed_up == ([version] if version < len(schema.MIGRATIONS) else [])
    assert tables(data / "fireside.db") == tables(database.path), "a released migration has changed"


@pytest.mark.parametrize("version", VERSIONS)
def test_an_export_of_that_time_comes_in_whole(tmp_path, tiny, version):
    exported = json.loads((HERE / f"{version}.json").read_bytes())["Olive"]["/export"]
    with Server(tmp_path, tiny, "--threads", "1") as server:
        assert server.api.post("/import", data=json.dumps(exported))["skipped"] == []
        again = server.api.get("/export") | {"version": exported["version"]}
    assert part_like(again, exported) == exported
