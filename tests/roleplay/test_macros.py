from dataclasses import replace
from datetime import datetime

import pytest

from fireside.chat.roleplay.macros import Macros, without_comments

NOON = datetime(2031, 3, 4, 12, 5).timestamp()


def macros(**fields):
    texts = {"description": "{{char}} is {{description}}"}
    return Macros({"char": "Ann", "user": "{{char}}$1"}, texts, **{"seed": "s", "time": NOON} | fields)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{CHAR}} <bot> <Char> {{ char }} {{{char}}}", "Ann Ann Ann Ann {Ann}"),
        ("<USER>", "{{char}}$1"),
        ("{{description}}", "Ann is {{description}}"),
        ("{{unknown}} {{unknown:a,b}} {{roll:x}} }} {{ open", "{{unknown}} {{unknown:a,b}} {{roll:x}} }} {{ open"),
        ("a{{// x}}{{hidden_key:x}}{{comment: x}}{{noop}}b", "ab"),
        ("{{reverse:{{char}}!}}", "!nnA"),
        (r"{{random:a\,b}} {{pick::c,d::c,d}} {{roll:1}} {{roll:d1}} {{roll::3d1+2}}", "a,b c,d 1 1 5"),
        ("{{time}}|{{date}}|{{weekday}}|{{isotime}}|{{isodate}}", "12:05 PM|March 4, 2031|Tuesday|12:05|2031-03-04"),
        ("a\r\n\r\n{{trim}}\nb{{newline}}c", "ab\nc"),
        ("{{getvar::n}}{{setvar::n::7}}{{getvar::n}}", "7"),
        ("{{addvar::n::2.5}}{{incvar::n}} {{decvar n}} {{addvar::n:: more}}{{.n}}", "3.5 2.5 2.5 more"),
        ("{{.a = 0.1}}{{.a += 0.2}}{{.a}} {{ .a -= x }}{{.a++}} {{.b--}} {{.c += {{space}}d }}{{.c}}", "0.3 1.3 -1  d"),
        ("{{setglobalvar::g::1}}{{$g}}{{.g}} {{hasvar::g}} {{deleteglobalvar::g}}{{hasglobalvar::g}}", "1 false false"),
        ("{{.a = 0}}{{.a || x}}{{.a ?? {{.n++}}}}{{.n}} {{.b ??= y}}{{.b ||= z}}", "x0 yy"),
        ("{{.a = 10}}{{.a > 9}} {{.a <= 9}} {{.a == 10}} {{.a != 10}} {{.a < x}}", "true false true false false"),
        ("{{if .no}}{{.n++}}{{else}}b{{/if}}{{.n}}{{if::!description::{{.n++}}}}{{if::yes::c::d}}", "bc::d"),
        ("{{if char}}\n  a\n  {{if off}}b{{else}}c{{/if}}\n{{/if}}|{{#if 1}} d {{/if}}", "a\nc| d "),
        ("{{#unless .no}}a{{/unless}}{{setvar v}} b {{/setvar}}{{.v}}{{//}}{{.v = c}}{{///}}{{.v}}", "abb"),
        ("{{if a}} open {{/unless}} {{else}} {{.5}}", "{{if a}} open {{/unless}} {{else}} {{.5}}"),
        ("{{datetimeformat::ddd Do MMM YY, H:mm a [at] L}}", "Tue 4th Mar 31, 12:05 pm at 03/04/2031"),
        ("{{timeDiff::2031-01-01 10:00::2031-01-01 13:00}}{{newline::2}}", "3 hours ago\n\n"),
    ],
)
def test_macros(text, expected):
    assert macros().expand(text) == expected


def test_random_is_drawn_for_each_moment_and_pick_once_for_the_story():
    def results(text):
        return {macros(moment=str(moment)).expand(text) for moment in range(60)}

    assert results("{{random:a, b,c}}") == {"a", "b", "c"}
    assert results("{{roll:3}}") == {"1", "2", "3"}
    assert len(results("{{pick:a,b,c}}")) == 1
    assert {replace(macros(), seed=str(seed)).expand("{{pick:a,b}}") for seed in range(30)} == {"a", "b"}


@pytest.mark.parametrize("comment", ["{{comment: psst}}", "{{comment psst}}", "{{comment: {a} {{unknown}}}}"])
def test_a_comment_is_for_the_reader_and_a_hidden_key_for_the_scan(comment):
    text = "a" + comment + "{{hidden_key:k}}"
    shown = macros().expand(text, keep="comment")
    assert (shown, without_comments(shown)) == ("a" + comment, "a")
    assert macros().expand(text, keep="hidden_key") == "ak"


def test_the_time_in_another_zone():
    assert macros(time=0).expand("{{time::UTC+2}} {{time_UTC-1}}") == "2:00 AM 11:00 PM"


def test_conditions_nested_past_the_limit_stay_as_typed():
    expanded = macros().expand("{{if 1}}" * 3000 + "x" + "{{/if}}" * 3000)
    assert expanded == "{{if 1}}" * 2961 + "x" + "{{/if}}" * 2961


def test_formats_within_formats_stay_bounded():
    assert len(macros().expand("{{datetimeformat::" * 8 + "LLLL " * 20_000 + "}}" * 8)) < 3_000_000


def test_a_text_that_keeps_doubling_stays_bounded():
    doubling = "{{setvar::x::ab}}" + "{{setvar::x::{{getvar::x}}{{getvar::x}}}}" * 60 + "{{getvar::x}}"
    assert len(macros().expand(doubling)) < 3_000_000
