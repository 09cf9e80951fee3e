"""Small files that ask for a great deal of work."""

import json
import os
import subprocess
import sys

import pytest

from fireside.chat.errors import TooLargeError
from fireside.chat.roleplay import world_info
from fireside.chat.transfer import files, isolation
from tests.chat.test_large_files import held
from tests.roleplay.test_files import V1, bring, png, zipped
from tests.roleplay.test_lore import entry, scanned, used

UNDER_A_CAP = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from tests.roleplay.test_lore import entry, used
huge = [entry("huge", (f"/(?:{'[ab]c?' * 150}){{{9999 - n}}}/",)) for n in range(10)]
nested = entry("nested", ("/" + "(?:" * 40 + "a" + "){5}" * 40 + "/", "/" + "(" * 100_000 + "/"))
print(used([*huge, nested, entry("found", ("/fo+x/",))], "abc fox"))
"""


def test_patterns_that_are_huge_once_unrolled_cost_little():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run([sys.executable, "-c", UNDER_A_CAP], capture_output=True, text=True, env=environment)
    assert (run.stdout, run.stderr) == ("['found']\n", "")


def test_the_last_of_ten_thousand_patterns_is_found():
    entries = [entry(f"lore {number}", (rf"/\bwor(d|ds){number}\b/i",)) for number in range(10_000)]
    assert [(each.text, each.used) for each in scanned(entries, "Some prose. " * 150 + "WORD9999")] == [
        ("lore 9999", True)
    ]


def test_patterns_that_have_been_slow_do_not_starve_the_others_again():
    entries = [*(entry("slow", (f"/(a|aa)+${number}/",)) for number in range(20)), entry("found", ("/fo+x/",))]
    used(entries, "fox " + "a" * 80)
    assert used(entries, "fox " + "a" * 80) == ["found"]


def test_a_scan_says_which_entries_it_had_no_time_for(monkeypatch):
    monkeypatch.setattr(world_info, "SCAN_SECONDS", -1)
    always, keyed = scanned([entry("always", (), constant=True, order=1), entry()], "fox")
    assert (always.used, keyed.used, keyed.why) == (True, False, "The search for keys ran out of time")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: zipped({"a.json": b"[" + b"[]," * 20_000_000 + b"[]]"}), "100 times its size"),
        (lambda: zipped({"a.json": b"[" + b"[]," * 11_000_000 + b"[]]"}), "too much memory or time"),
        (lambda: png(chara=V1 | {"junk": [0] * 1_000_000}, compressed=True), "1,000,000 values"),
    ],
    ids=["expansion", "memory", "card"],
)
def test_a_small_file_of_many_values_is_refused(database, make, words):
    with pytest.raises(TooLargeError, match=words):
        bring(database, make())


def test_a_conversation_has_a_limit_on_its_messages(monkeypatch):
    monkeypatch.setattr(files, "MAX_MESSAGES", 3)
    with pytest.raises(TooLargeError, match="more than 3 messages"):
        files.read_file("a.jsonl", b'{"mes": "a"}\n' * 4)


def test_a_large_file_is_read_in_another_process_to_the_same_result(monkeypatch, tmp_path):
    data = json.dumps({"mes": "word " * 300_000, "send_date": 1e9}).encode()
    expected = files.read_file("a.json", data)
    monkeypatch.delattr(files, "MAX_MESSAGES")  # so that this process cannot read it
    assert held(isolation.read_file("a.json", data, tmp_path)) == held(expected)
