import pytest

from fireside.chat.library_items import Character, Entry, Lorebook
from fireside.chat.roleplay.macros import Macros
from fireside.chat.roleplay.rules import parse_rule
from fireside.chat.roleplay.world_info import BookEntry, ScanContext, scan, timed_effects


def entry(content="lore", keys=("fox",), **fields):
    return Entry(content=content, keys=keys, **fields)


def scanned(entries, *lines, budget=1000, depth=10, replies=4, ages=None, book=None, **context):
    book, macros = Lorebook(**book or {}), Macros({"user": "Sam"})
    moment = ScanContext(lines, depth, replies, ages or {}, scan_depth=2, seed="s", **context)
    return scan([BookEntry(parse_rule(each), book, macros) for each in entries], moment, budget, len)


def used(*arguments, **options):
    return [fired.text for fired in scanned(*arguments, **options) if fired.used]


@pytest.mark.parametrize(
    ("fields", "fires", "silent"),
    [
        ({}, "A FOXGLOVE", "a dog"),
        ({"case_sensitive": True}, "a fox", "a Fox"),
        ({"whole_words": True}, "a fox!", "a foxglove"),
        ({"whole_words": True, "keys": ("狐",)}, "白い狐が", "犬"),
        ({"whole_words": True, "keys": ("राम",)}, "❤️राम।", "रामायण"),
        ({"whole_words": True, "keys": ("सीता",)}, "सीता ने", "सीताफल"),
        ({"keys": ("{{user}}", "")}, "Sam waves", "Kim waves"),
        ({"keys": (r"/fox(es)?\b/i",)}, "FOXES", "foxglove"),
        ({"keys": ("f.x",), "use_regex": True}, "FIX", "fx"),
        ({"keys": ("C++", "(old) mill"), "use_regex": True}, "C++", "C"),
        ({"whole_words": True, "keys": ("old mill",)}, "the old mill.", "a cold miller"),
        ({"keys": ("Zoë",)}, "zoe\u0308", "zoe"),
        ({"keys": (r"/(?<!arctic )(?<animal>fox)/",)}, "red fox", "arctic fox"),
        ({"secondary_keys": ("a1", "b1")}, "fox b1", "fox"),
        ({"secondary_keys": ("a1", "b1"), "logic": "all"}, "fox a1 b1", "fox a1"),
        ({"secondary_keys": ("a1", "b1"), "logic": "none"}, "fox", "fox a1"),
        ({"secondary_keys": ("a1", "b1"), "logic": "not_all"}, "fox a1", "fox a1 b1"),
        ({"content": "@@additional_keys a1, b1\nlore"}, "fox b1", "fox"),
        ({"content": "@@unknown\r\n@@@exclude_keys a1\r\nlore"}, "fox", "fox a1"),
        ({"content": "@@exclude_keys a1\n@@@dont_activate\nlore"}, "fox", "fox a1"),
    ],
)
def test_keys(fields, fires, silent):
    assert (used([entry(**fields)], fires), used([entry(**fields)], silent)) == (["lore"], [])


def test_how_far_back_is_looked():
    lines = "fox", "b", "c"
    assert used([entry()], *lines) == []
    assert used([entry()], *lines, book={"scan_depth": 3}) == used([entry(scan_depth=3)], *lines) == ["lore"]
    assert used([entry(scan_depth=0)], "fox") == []


def test_constant_and_disabled_entries_and_their_order():
    entries = [entry("b", order=2), entry("off", constant=True, enabled=False), entry("@@activate\na", (), order=1)]
    assert used([*entries, entry("b")], "fox") == ["a", "b"]


def test_recursion():
    first, second = entry("den{{hidden_key:hill}}"), entry("deep", ("hill",), order=200)
    assert [fired.why for fired in scanned([second, first], "fox")] == [
        'The key "fox" is in a recent message',
        'The key "hill" is in other lore',
    ]
    assert used([first, second], "fox", book={"recursive": False}) == ["den"]
    assert used([entry("hill", prevent_recursion=True), second], "fox") == ["hill"]
    assert used([first, entry("deep", ("hill",), exclude_recursion=True)], "fox") == ["den"]
    assert used([entry(only_recursion=True)], "fox") == []


def test_the_budget_keeps_constant_entries_and_then_the_most_important():
    entries = [entry("aaaa", order=1), entry("bbbb", order=2), entry("cccc", constant=True, order=0)]
    assert used(entries, "fox", budget=8) == used(entries, "fox", book={"token_budget": 8}) == ["cccc", "bbbb"]
    assert used([*entries, entry("dddd", order=3, priority=0, ignore_budget=True)], "fox", budget=4) == ["cccc", "dddd"]
    assert scanned(entries, "fox", budget=8)[1].why.endswith("but the scene's lore budget is spent")


def test_an_entry_sticks_and_then_cools_down():
    timed, ages, seen = [entry(sticky=2, cooldown=2)], {}, []
    for line in ("fox", "", "", "fox", "fox", "fox", ""):
        fired = scanned(timed, line, ages=ages)
        seen.append(any(each.used for each in fired))
        ages = {mark: age + 1 for mark, age in (ages | dict.fromkeys(timed_effects(fired), 0)).items()}
    assert seen == [True, True, True, False, False, True, True]


def test_delays():
    assert (
        used([entry(delay=11), entry("@@activate_only_after 5\nb"), entry("@@activate_only_every 3\nc")], "fox") == []
    )
    assert used([entry(delay=10), entry("@@activate_only_every 2\nc")], "fox") == ["lore", "c"]


def test_chance_is_fair_and_the_same_for_the_same_turn():
    def turns():
        return [bool(used([entry(probability=25)], "fox", depth=depth)) for depth in range(400)]

    assert turns() == turns()
    assert 70 < sum(turns()) < 130


def test_one_entry_of_a_group_is_kept():
    rivals = [entry("a", group="g"), entry("b", group="g, h")]
    assert {tuple(used(rivals, "fox", depth=depth)) for depth in range(30)} == {("a",), ("b",)}
    assert used([*rivals, entry("c", group="g", group_override=True)], "fox") == ["c"]


def test_in_a_scored_group_the_entry_with_the_most_keys_wins():
    rivals = [entry("a", ("fox",), group="g", group_scoring=True), entry("b", ("fox", "den"), group="g")]
    assert {tuple(used(rivals, "fox den", depth=depth)) for depth in range(30)} == {("b",)}
    assert {tuple(used(rivals, "fox", depth=depth)) for depth in range(30)} == {("a",), ("b",)}
    narrow = entry("c", secondary_keys=("red", "old"), logic="all", group="g")
    assert {tuple(used([rivals[0], narrow], "old red fox", depth=depth)) for depth in range(30)} == {("c",)}


@pytest.mark.parametrize(
    ("fields", "given_to"),
    [
        ({"characters": ("ann1", "Bo")}, ["Ann", "Bo"]),
        ({"character_tags": ("elf",)}, ["Ann", "Cy"]),
        ({"characters": ("Ann", "Bo"), "character_tags": ("elf",)}, ["Ann"]),
        ({"characters": ("Bo",), "exclude_characters": True}, ["Ann", "Cy"]),
        ({"characters": ("Bo",), "character_tags": ("elf",), "exclude_characters": True}, []),
    ],
)
def test_character_filters(fields, given_to):
    cast = Character(name="Ann", tags=("Elf",)), Character(name="Bo"), Character(name="Cy", tags=("Elf",))
    assert [card.name for card in cast if used([entry(**fields)], "fox", speakers=[card])] == given_to


def test_descriptions_are_searched_only_for_entries_that_ask():
    described = [Macros({}, {"persona": "A fox.", "scenario": "A den."})]
    entries = [entry("a"), entry("b", ("/f.x/",), in_persona=True), entry("c", in_scenario=True)]
    assert [(each.text, each.why) for each in scanned(entries, "Hi", described=described)] == [
        ("b", 'The key "/f.x/" is in the persona')
    ]


def test_matching_by_meaning_needs_no_key_but_a_model():
    entries = [entry("a", (), by_meaning=True), entry("b", by_meaning=True), entry("c", ())]
    assert used(entries, "fox", related=["a", "c"]) == ["a", "b"]
    assert [each.why for each in scanned(entries, "Hi", related=None)] == [
        "It matches by meaning, and there is no embedding model"
    ]


def test_only_lore_that_is_used_changes_variables():
    entries = [entry("{{.n++}}", probability=0), entry("{{.n++}} and much more"), entry("{{.n++}}{{hidden_key:x}}")]
    assert used([*entries, entry("={{.n}}")], "fox", budget=5) == ["1", "=1"]


def test_a_slow_pattern_is_given_up_and_the_rest_goes_on():
    slow, plain = scanned([entry("slow", ("/(a|aa)+$/",), order=1), entry()], "fox " + "a" * 80 + "!")
    assert (slow.used, slow.why, plain.used) == (False, "Its key /(a|aa)+$/ ran out of time or memory", True)


def test_an_invalid_pattern_is_named():
    (fired,) = scanned([entry(keys=("/fox(/", "owl"))], "fox")
    assert (fired.used, fired.why) == (False, "Its key /fox(/ is not a valid pattern")


@pytest.mark.parametrize("use", ["{{getvar::a}}", "{{hidden_key:{{getvar::a}}}}", ""])
def test_macros_that_keep_doubling_are_given_up_and_the_rest_goes_on(use):
    doubling = "{{setvar::a::0123456789}}" + "{{setvar::a::{{getvar::a}}{{getvar::a}}}}" * 15 + use
    fired = scanned([entry(f"{number}{doubling}") for number in range(1000)] + [entry("plain")], "fox")
    assert sum("written too much" in each.why for each in fired) > 990
    assert "plain" in [each.text for each in fired if each.used]
