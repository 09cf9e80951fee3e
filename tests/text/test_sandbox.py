import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from fireside.text import sandbox
from fireside.text.sandbox import Template, TemplateFailure

MESSAGES = [{"role": "user", "content": " <b>héllo</b> & 'you' "}, {"role": "assistant", "content": "one\ntwo"}]
TOOLS = [{"name": "zebra", "about": "<é>", "parameters": {"b": [1, 2.5, None], "a": True}}]


@pytest.mark.parametrize(
    "source",
    [
        "{% for m in messages %}\n  {% if m.role == 'user' %}\n  {{ m.content | trim }}\n  {% endif %}\n{% endfor %}\n",
        "{{ tools | tojson }} {{ tools | tojson(indent=2, sort_keys=true) }} {{ tools | tojson(ensure_ascii=true) }}",
        "{% for m in messages %}{% if loop.first %}{% continue %}{% endif %}{{ loop.length }}{% break %}{% endfor %}",
        "{% for m in messages %}{{ loop.last }}{{ loop.revindex }}{{ loop.nextitem | default('none') }}{% endfor %}",
        "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}{% endfor %}",
        "{% set ns = namespace(all=[]) %}{% for m in messages[::-1] %}{% set ns.all = ns.all + [m.role] %}{% endfor %}"
        "{{ ns.all | join(', ') }} {{ '-'.join(ns.all) }}",
        "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | map('upper') | list }}",
        "{% macro show(x, n=1) %}{{ x ~ n ~ missing ~ none }}{% endmacro %}{{ show('a') }}{{ show([1], n=2 ** 3) }}",
        "{% for key, value in tools[0].parameters | dictsort %}{{ '%s=%5s' % (key, value) }}{% endfor %}",
        "{{ '{}: {name:>6}'.format(1, name='x') }} {{ '%d' | format(7 % 4) }} {{ '{{\"n\": {}}}'.format(2) }}",
        "{% set a, b = 1, 2 %}{% set text %}{{ a - b }}{% endset %}{{ text * 3 }}{{ dict(a=a) }}{{ a in (1, 3) }}",
        "{{ messages[1].content.replace('\\n', ' ').split(' ')[-1] }}{{ messages[1].content | indent(4) }}",
        "{% for item in [[1, [2]], 3] recursive %}{{ loop(item) if item is iterable else item }}{% endfor %}",
        "{{ [1, 2.25] | sum | round(1) }}{{ 'a' | center(5) }}{{ '7'.zfill(3) }}{{ range(5) | batch(2) | list }}",
        "{% filter upper %}{{ strftime_now('%Y') | length }}a{% endfilter %}{{ missing is defined }}{{ missing }}",
    ],
)
def test_templates_render_as_in_transformers(source):
    (expected,), _ = render_jinja_template([MESSAGES], tools=TOOLS, chat_template=source)
    assert Template(source).render({"messages": MESSAGES, "tools": TOOLS}) == expected


def doubling(first, doubled):
    return f"{{% set ns = namespace(x={first}) %}}{{% for _ in range(99) %}}{{% set ns.x = {doubled} %}}{{% endfor %}}"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ messages.__class__ }}", "not allowed"),
        ("{{ raise_exception.__globals__ }}", "not allowed"),
        ("{{ messages | attr('__class__') }}", "not allowed"),
        ("{{ '{0.__class__}'.format(messages) }}", "not allowed"),
        ("{{ messages.append(1) }}", "not allowed"),
        ("{% include 'other' %}", "loader"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        ("{{ raise_exception('No\\nthanks') }}", "No thanks"),
        ("{% if %}", "line 1"),
        ("{{" + "(" * 5000 + "1" + ")" * 5000 + "}}", "recursion"),
        ("x" * 200_001, "longer than"),
        ("{{ 'x' * 10 ** 8 }}", "too large"),
        ("{{ [0] * 10 ** 7 }}", "too large"),
        ("{{ 9 ** 99999 }}", "too large"),
        (doubling("'x'", "ns.x + ns.x"), "too large"),
        (doubling("'x'", "ns.x ~ ns.x"), "too large"),
        (doubling("'x' * 1000", "[ns.x, ns.x]"), "too large"),
        (doubling("'x' * 1000", "dict(a=ns.x, b=ns.x)"), "too large"),
        (doubling("3", "ns.x * ns.x"), "too large"),
        ("{% for _ in range(1000) %}{{ 'x' * 100000 }}{% endfor %}", "too large"),
        ("{% set all %}{% for _ in range(1000) %}{{ 'x' * 100000 }}{% endfor %}{% endset %}", "too large"),
        ("{{ ('x' * 10000).replace('x', 'x' * 10000) }}", "too large"),
        ("{{ ('x' * 10000) | replace('', 'x' * 10000) }}", "too large"),
        ("{{ ('x' * 10000).join('x' * 10000) }}", "too large"),
        ("{{ (['x'] * 1000) | map('replace', 'x', 'x' * 100000) | list }}", "too large"),
        ("{{ 'a\\nb' | indent(10 ** 8) }}", "too large"),
        ("{{ [1] | tojson(indent=10 ** 8) }}", "too large"),
        ("{{ '%100000000d' % 1 }}", "too large"),
        ("{{ '%*d' % (10 ** 8, 1) }}", "computed width"),
        ("{{ '{:100000000}'.format(1) }}", "too large"),
        ("{{ '{:{}}'.format(1, 10 ** 8) }}", "computed width"),
        ("{{ 'x'.ljust(10 ** 8) }}", "too large"),
        ("{{ 'x' | center(10 ** 8) }}", "too large"),
        ("{{ [[1]] | sum(start=[]) }}", "not allowed"),
        ("{{ '\\t'.expandtabs(10 ** 8) }}", "not allowed"),
    ],
    ids=lambda value: value[:60],
)
def test_a_template_that_oversteps_fails_in_one_line(source, words):
    with pytest.raises(TemplateFailure, match=words) as failure:
        Template(source).render({"messages": MESSAGES})
    assert "\n" not in str(failure.value)


@pytest.mark.parametrize(
    "source",
    [
        "{% set r = range(100000) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "{% macro fork(n) %}{% if n %}{{ fork(n - 1) }}{{ fork(n - 1) }}{% endif %}{% endmacro %}{{ fork(60) }}",
    ],
)
def test_a_template_that_never_ends_is_stopped(source, monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_CPU_SECONDS", 0.1)
    with pytest.raises(TemplateFailure, match="too long"):
        Template(source).render({})


def test_the_limits_grow_with_the_conversation():
    messages = [{"content": "x" * 1000}] * 3000
    source = "{% for m in messages %}{{ '<' + m.content + '>' }}{% endfor %}"
    assert len(Template(source).render({"messages": messages})) == 3000 * 1002


@pytest.mark.parametrize(("test", "count", "text"), [("state.done", 10**5, "012"), ("item.imag", 5, "01234")])
def test_a_loop_ends_once_its_guard_stays_false(test, count, text):
    """Without that, these loops would run out of time."""
    body = f"{{% if not {test} %}}{{{{ item }}}}{{% set state.done = item > 1 %}}{{% endif %}}"
    loop = f"{{% set state = namespace(done=false) %}}{{% for item in range({count}) %}}{body}{{% endfor %}}"
    assert Template(f"{{% for _ in range(500) %}}{loop}{{% endfor %}}").render({}) == text * 500
