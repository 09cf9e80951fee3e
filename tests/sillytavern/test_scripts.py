import json

import pytest
from msgspec.structs import replace

from fireside.chat.roleplay import patterns
from fireside.chat.roleplay.macros import Macros
from fireside.chat.roleplay.rewriting import Subject, acting_on, rewrite
from fireside.chat.roleplay.scripts import read_scripts
from tests.roleplay.test_files import bring, content, edit, exported
from tests.sillytavern.files import script


def rewritten(scripts, *texts, target="display", source="character", **subject):
    subjects = [Subject(text, source, lambda: Macros({"char": "A.n"}), **subject) for text in texts]
    return rewrite(acting_on(read_scripts(scripts), target), subjects)


@pytest.mark.parametrize(
    ("given", "text", "expected"),
    [
        (script("a", "b"), "aAa", "bAa"),
        (script("/a/gi", "b"), "aAa", "bbb"),
        (script(r"/(\d+)(x)?\/(?<most>\d+)/g", "$1$2 of $<most>$7 ({{match}})"), "é🌙 3/5!", "é🌙 3 of 5 (3/5)!"),
        (script("/<s>(.*)<.s>/s", "[$1]", trimStrings=["{{char}}", "\n"]), "<s>A.n\nsings</s>", "[sings]"),
        (script("/.+/", "{{char}}: $0"), "{{char}} <BOT> $1", "A.n: {{char}} <BOT> $1"),
        (script(r"/hp (\d+)/", "{{.hp = $1}}{{if {{.hp < 5}}}}hurt{{else}}well{{/if}}"), "hp 3", "hurt"),
        (script("/{{char}}/g", "X", substituteRegex=1), "A.n Ann", "X X"),
        (script("/{{char}}/g", "X", substituteRegex=2), "A.n Ann", "X Ann"),
        (script("/^/gm", "> "), "a\nb", "> a\n> b"),
        (script("a", "b", disabled=True), "a", "a"),
        (script("a", "b", placement=[1]), "a", "a"),
        (script("a", "b", promptOnly=True), "a", "a"),
    ],
)
def test_replacing(given, text, expected):
    assert rewritten([given], text) == ([expected], [])


def test_scripts_that_change_the_text_come_first_and_spare_what_sillytavern_has_changed():
    scripts = [script("b", "c", markdownOnly=True), script("a", "b", minDepth=9)]
    assert rewritten(scripts, "a", depth=0).texts == ["c"]
    assert rewritten(scripts, "a", target="prompt").texts == ["b"]
    assert rewritten(scripts, "ab", is_rewritten=True).texts == ["ac"]


def test_depth():
    scripts = [script("a", "b", markdownOnly=True, minDepth=1, maxDepth=2)]
    assert [rewritten(scripts, "a", depth=depth).texts[0] for depth in range(4)] == list("abba")


def test_a_script_that_fails_leaves_the_text_and_the_others_go_on():
    scripts = [script("/(a|aa)+$/", ""), script("/(/", ""), script("/./g", "x" * 9000), script("!", "?")]
    assert rewritten(scripts, "a" * 80 + "!") == (
        ["a" * 80 + "?"],
        [
            "The regex script /(a|aa)+$/ ran out of time or memory.",
            "The regex script /(/ is not a valid pattern.",
            "The regex script /./g wrote too much.",
        ],
    )


def test_only_new_texts_are_searched(monkeypatch):
    scripts, searched, run = [script("o", "0")], [], patterns.run_within
    rewritten(scripts, "old")
    monkeypatch.setattr(patterns, "run_within", lambda given, limit: run(searched.extend(given) or searched, limit))
    assert rewritten(scripts, "old", "not").texts == ["0ld", "n0t"]
    assert [each.text for each in searched] == ["not"]


def test_scripts_import_alone_once_and_an_invalid_one_is_named(database):
    report = bring(database, [script("a", "b"), script("/(/", "", minDepth=-1)])
    assert report.scripts == ["a", "/(/"]
    assert report.skipped == ["The regex script /(/, since its search is not a valid pattern"]
    assert bring(database, script("a", "b", id="another")).duplicates == 1


def test_an_edit_of_a_cards_scripts_and_talkativeness_is_written_as_sillytavern_reads_it(database):
    extensions = {"talkativeness": "0.8", "regex_scripts": [given := script("a", "b", markdownOnly=True, odd=1)]}
    report = bring(database, {"spec": "chara_card_v2", "data": {"name": "Ann", "extensions": extensions}})
    card = content(database, item := report.library[0])
    assert (report.skipped, card.talkativeness) == ([], 0.8)
    edit(database, item, replace(card, talkativeness=0.25, scripts=(replace(card.scripts[0], target="both"),)))
    assert json.loads(exported(database, item))["data"]["extensions"] == {
        "talkativeness": 0.25,
        "regex_scripts": [given | {"promptOnly": True}],
    }
