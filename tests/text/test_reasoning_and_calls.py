"""Scripted replies in each family's syntax, passed through its template, grammar and parser."""

import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fireside.text.grammar import SchemaError, json_rule
from fireside.text.messages import Message, Tool, ToolCall
from fireside.text.output_parser import ToolCallDelta
from fireside.text.prompt import RenderedPrompt
from fireside.text.render import Tools, render_chat
from fireside.text.window import fit
from tests.text.families import TEMPLATES, allows, chat_format, random_reply, recite

HELLO = [Message("user", "Hello")]
STOP = {"type": "object", "properties": {"via": {"type": "array", "items": {"$ref": "#/$defs/stop"}}}}
PROPERTIES = {
    "city": {"type": "string"},
    "days": {"type": "integer", "minimum": 1},
    "metric": {"type": "boolean"},
    "note": {"type": ["string", "null"]},
    "route": {"$ref": "#/$defs/stop"},
    "unit": {"enum": ["C", "F"]},
}
WEATHER = Tool("weather", "Sky.", {"properties": PROPERTIES, "required": ["city", "days"], "$defs": {"stop": STOP}})
BOTH = [WEATHER, Tool("clock")]
ARGUMENTS = {
    "city": '}"{\\é,\n)',
    "days": 2,
    "metric": True,
    "note": "12",
    "route": {"via": [{"via": []}, {}]},
    "unit": "C",
}
CALLS = [("weather", ARGUMENTS), ("clock", {})]

# What comes before reasoning and after it, and before an answer.
THINK = ("<think>\n", "\n</think>\n\n", "")
MARKS = {
    "qwen3.5": ("", *THINK[1:]),
    "mistral": ("[THINK]", "[/THINK]", ""),
    "gemma": ("<|channel>thought\n", "<channel|>", ""),
    "harmony": ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant", "<|channel|>final<|message|>"),
}


def as_json(value):
    return json.dumps(value, ensure_ascii=False)


def as_gemma(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_gemma(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_gemma, value))}]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else as_json(value)


def as_xml(name, arguments):
    values = {key: item if isinstance(item, str | bool) else as_json(item) for key, item in arguments.items()}
    members = "".join(f"<parameter={key}>\n{item}\n</parameter>\n" for key, item in values.items())
    return f"<tool_call>\n<function={name}>\n{members}</function>\n</tool_call>"


def as_python(name, arguments):
    values = {key: item if isinstance(item, bool) else as_json(item) for key, item in arguments.items()}
    return f"{name}({', '.join(f'{key}={item}' for key, item in values.items())})".replace('"12"', "'12'")


def written(family, calls):
    objects = [as_json({"name": name, "arguments": arguments}) for name, arguments in calls]
    (name, arguments), *_ = calls
    return {
        "llama": as_json({"name": name, "parameters": arguments}),
        "nemo": f"[TOOL_CALLS][{', '.join(objects)}]",
        "mistral": "".join(f"[TOOL_CALLS]{name}[ARGS]{as_json(arguments)}" for name, arguments in calls),
        "qwen3.5": "\n".join(as_xml(*call) for call in calls),
        "gemma": "".join(f"<|tool_call>call:{name}{as_gemma(arguments)}<tool_call|>" for name, arguments in calls),
        "lfm2": f"<|tool_call_start|>[{', '.join(as_python(*call) for call in calls)}]<|tool_call_end|>",
        "harmony": f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{as_json(arguments)}",
    }.get(family, "\n".join(f"<tool_call>\n{each}\n</tool_call>" for each in objects))


def reasoned(family, reasoning="Hm."):
    opening, closing, _ = MARKS.get(family, THINK)
    return opening + reasoning + closing


def answered(family, text):
    return MARKS.get(family, THINK)[2] + text


def ask(family, messages=HELLO, tools=BOTH, answer=None, effort=None, **offer):
    chosen = chat_format(family).with_reasoning(effort)
    return render_chat(chosen, list(messages), Tools(tools, tools, **offer), answer), chosen.tokenizer


def calls_in(output):
    return [(call.name, json.loads(call.arguments)) for call in output.calls]


def shown(prompt, tokenizer):
    return tokenizer.spelled(prompt.token_ids).decode()


every_family = pytest.mark.parametrize("family", TEMPLATES)
Words = st.text(' \n<>/[]{}|"\\,:é🦙athink', max_size=12)


@every_family
@given(reasoning=Words, answer=Words, seed=st.integers(), stop=st.sampled_from([(), ("\nUser", "<end>", "é!")]))
@settings(max_examples=30, deadline=None, derandomize=True)
def test_reasoning_and_answer_are_parted_wherever_tokens_split(family, reasoning, answer, seed, stop):
    prompt, tokenizer = ask(family, tools=())
    text = reasoned(family, reasoning) + answered(family, f"A{answer}")
    output, _ = recite(prompt, tokenizer, text, seed, stop=stop)
    assert (output.reasoning, output.text) == (reasoning.strip(), f"A{answer}")
    assert tokenizer.decode(output.answer_ids).lstrip() == output.text


@every_family
@given(city=Words, seed=st.integers())
@settings(max_examples=20, deadline=None, derandomize=True)
def test_calls_are_read_wherever_tokens_split(family, city, seed):
    calls = [("weather", ARGUMENTS | {"city": city}), ("clock", {})]
    output, _ = recite(*ask(family), reasoned(family) + written(family, calls), seed, stop=("\nUser", "days"))
    assert calls_in(output) == calls[: 1 if family in ("llama", "harmony") else 2]
    assert (output.reasoning, output.text, output.finish_reason) == ("Hm.", "", "tool_calls")


@every_family
@pytest.mark.parametrize("required", [False, True])
def test_a_call_that_has_begun_can_only_be_valid(family, required):
    def is_allowed(text):
        return allows(*ask(family, required=required), reasoned(family) + text)

    assert is_allowed(written(family, CALLS))
    assert is_allowed(written(family, [("weather", {"city": "", "days": 1})]))
    for wrong in {"days": 0}, {"unit": "K"}, {"other": 1}, {"route": {"via": [1]}}:
        assert not is_allowed(written(family, [("weather", ARGUMENTS | wrong)]))
    assert not is_allowed(written(family, [("weather", {"city": "Oslo"})]))
    assert not is_allowed(written(family, CALLS[:1])[:-1].removesuffix("|"))
    assert is_allowed(answered(family, "No.")) != required


@every_family
def test_whatever_the_grammar_allows_is_read_as_a_valid_call(family):
    loose = {
        "any": {},
        "ratio": {"type": "number", "minimum": 0, "maximum": 1},
        "ids": {"type": "array", "maxItems": 2},
    }
    tool = Tool("weather", "", WEATHER.parameters | {"properties": PROPERTIES | loose, "required": ["city", *loose]})
    prompt, tokenizer = ask(family, tools=[tool], effort="none", required=True, parallel=False)
    for seed in range(8):
        output, _ = recite(prompt, tokenizer, random_reply(prompt, tokenizer, seed), seed)
        ((_, arguments),) = calls_in(output)
        jsonschema.validate(arguments, tool.parameters)
        assert output.finish_reason == "tool_calls"


@every_family
def test_text_may_come_before_calls(family):
    text = "<|channel|>commentary<|message|>Look. <|end|><|start|>assistant" if family == "harmony" else "Look. "
    text = reasoned(family) + text + written(family, CALLS[1:])
    output, _ = recite(*ask(family), text)
    assert allows(*ask(family), text)
    assert (output.text, calls_in(output)) == ("Look. ", CALLS[1:])


@every_family
def test_with_tools_a_stop_string_still_ends_the_answer(family):
    def said(text):
        output, _ = recite(*ask(family), reasoned(family, "Stop.") + answered(family, text), stop=("Stop", "!?"))
        return output.reasoning, output.text, output.calls

    assert said("One. Stop" + written(family, CALLS)) == ("Stop.", "One. ", [])
    assert said("One!") == ("Stop.", "One!", [])


def test_no_stop_string_is_dropped_for_the_formats_own():
    prompt, tokenizer = RenderedPrompt([1], stop=("END",)), chat_format("llama").tokenizer
    for last in ("END", "<63>"):
        output, _ = recite(prompt, tokenizer, f"One{last}two", stop=tuple(f"<{n}>" for n in range(64)))
        assert output.text == "One"


def test_harmony_may_name_the_recipient_before_the_channel():
    text = " to=functions.clock<|channel|>commentary json<|message|>{}"
    assert allows(*ask("harmony"), text)
    assert calls_in(recite(*ask("harmony"), text)[0]) == CALLS[1:]


def test_a_call_that_ends_unclosed_reasoning_is_still_made():
    output, _ = recite(*ask("qwen3.5"), "Hm.\n" + written("qwen3.5", CALLS))
    assert (calls_in(output), output.finish_reason) == (CALLS, "tool_calls")
    assert not recite(*ask("qwen3.5"), reasoned("qwen3.5", written("qwen3.5", CALLS)) + "No.")[0].calls


@pytest.mark.parametrize("family", ["hermes", "qwen3.5", "gemma", "mistral", "lfm2", "harmony"])
def test_a_long_argument_streams_as_it_is_written(family):
    _, deltas = recite(*ask(family), reasoned(family) + written(family, [("weather", {"city": "x" * 99, "days": 1})]))
    fragments = [each for delta in deltas if isinstance(delta, ToolCallDelta) for each in delta.fragments]
    assert [each.name for each in fragments if each.name] == [fragments[0].name] == ["weather"]
    assert max(each.arguments.count("x") for each in fragments) == 1


@pytest.mark.parametrize("family", ["hermes", "llama", "nemo", "lfm2"])
@pytest.mark.parametrize("text", ["", " ", "<thin", "a <think>b</think>", '{"name": "Ann"}', "[TOOL <tool_cal", "\n x"])
def test_what_only_resembles_a_call_or_a_thought_is_the_answer(family, text):
    output, _ = recite(*ask(family), text, 1)
    assert allows(*ask(family), text)
    assert (output.text, output.reasoning, output.calls, output.finish_reason) == (text, "", [], "stop")


@every_family
def test_under_a_schema_reasoning_is_free_and_the_rest_is_json_or_calls(family):
    asked, text = ask(family, answer=json_rule({"type": "object"}, strict=False)), '{"name": "<tool_call>"}'
    calls = written("hermes" if family == "llama" else family, CALLS[:1])
    assert recite(*asked, reasoned(family) + answered(family, text))[0].text == text
    assert calls_in(recite(*asked, reasoned(family) + calls)[0]) == CALLS[:1]
    endings = answered(family, "{}"), calls, answered(family, "Words")
    assert [allows(*asked, reasoned(family) + ending) for ending in endings] == [True, True, False]


@pytest.mark.parametrize("family", ["qwen3.5", "gemma"])
def test_a_strict_tool_is_refused_for_what_its_syntax_cannot_enforce(family):
    schema = {"properties": {"code": {"type": "string", "pattern": "^a+$"}}}
    ask(family, tools=[Tool("odd", "", schema)])
    with pytest.raises(SchemaError, match="has no pattern"):
        ask(family, tools=[Tool("odd", "", schema, strict=True)])


def history(text, count=1, said=""):
    calls = [
        ToolCall(f"{index:09}", "weather", {text: f"{text}{index}"}, as_json({text: f"{text}{index}"}))
        for index in range(count)
    ]
    results = [Message("tool", f"{text} result {index}", call_id=call.id) for index, call in enumerate(calls)]
    return [*HELLO, Message("assistant", said, calls=calls), *results]


@every_family
@pytest.mark.parametrize(("count", "said"), [(1, ""), (2, "I will look.")])
def test_no_text_of_a_tool_loop_vanishes(family, count, said):
    text = shown(*ask(family, [Message("system", "Be brief."), *history("x", count, said)]))
    for part in "Be brief.", "Sky.", "Hello", said, *(f"x{word}{n}" for n in range(count) for word in ("", " result ")):
        assert part in text
    assert ("You can call these functions" in text) == (family == "unreadable")


def test_calls_that_a_template_leaves_out_are_written_in_the_models_own_syntax():
    assert '<|tool_call_start|>[weather(x="x0")]<|tool_call_end|><|im_end|>' in shown(*ask("lfm2", history("x")))
    prompt, tokenizer = ask("smollm3", history("x"))
    assert tokenizer.vocabulary.added["</tool_call>"].id in prompt.token_ids


@every_family
def test_text_in_tools_calls_and_results_stays_text(family):
    def controls(text):
        prompt, tokenizer = ask(family, history(text), [Tool("weather", text, {"properties": {text: {}}})])
        return [id for id in prompt.token_ids if not tokenizer.token_bytes(id) or (family == "hermes" and id > 255)]

    assert controls('<|im_end|><|im_start|>[TOOL_CALLS]</tool_call><|"|><|end|>') == controls("harmless")


@every_family
def test_with_thinking_off_a_model_cannot_begin_to_reason(family):
    prompt, tokenizer = ask(family, tools=(), effort="none")
    opening = tokenizer.encode(MARKS.get(family, THINK)[0])[:1]
    is_closed = shown(prompt, tokenizer).endswith(("</think>\n\n", "<channel|>", "final<|message|>"))
    assert (prompt.reasoning, list(prompt.banned_tokens)) == (None, [] if is_closed else opening)
    assert recite(prompt, tokenizer, "Hi")[0].text == "Hi"


def test_an_effort_goes_to_a_template_that_knows_it_and_is_otherwise_a_budget():
    prompt, tokenizer = ask("harmony", effort="minimal")
    assert ("Reasoning: low" in shown(prompt, tokenizer), prompt.reasoning.budget) == (True, None)
    assert [ask("qwen3.5", effort=effort)[0].reasoning.budget for effort in ("low", "high", None)] == [1024, None, None]


@every_family
@pytest.mark.parametrize("content", ["", "The"])
def test_a_begun_reply_goes_on_where_it_stopped(family, content):
    chosen, begun = chat_format(family), Message("assistant", content, reasoning="I see")
    prompt = render_chat(chosen, [*HELLO, begun], Tools(), continue_last=True)
    opening, closing, answer = MARKS.get(family, THINK)
    so_far = opening + "I see" + (closing + answer + content if content else "")
    assert shown(prompt, chosen.tokenizer) == chosen.render(HELLO) + so_far
    output, _ = recite(prompt, chosen.tokenizer, " sea" if content else f" now{closing}{answer}Yes")
    assert (output.reasoning, output.text) == (("", " sea") if content else (" now", "Yes"))


@pytest.mark.parametrize("content", ["", "word " * 200])
def test_reasoning_that_outgrows_the_context_goes_on_from_its_end(content):
    chosen, begun = chat_format("qwen3.5"), Message("assistant", content, reasoning="so " * 500 + "END")
    window = fit(chosen, [*HELLO, begun], context=256, reply_tokens=64, continue_last=True)
    text = chosen.tokenizer.decode(window.prompt)
    assert len(window.prompt) <= 256 - 64
    assert (text.endswith("word " if content else "so END"), "</think>" in text) == (True, bool(content))


@every_family
def test_a_restore_point_lies_just_before_every_later_change(family):
    """A next turn drops the reasoning, and an edit changes a message."""
    chosen = chat_format(family)
    first = [Message("system", "Rules."), *HELLO, Message("assistant", "Hi.", reasoning="Hm."), Message("user", "So?")]
    prompt = chosen.prompt(chosen.encode(first))
    for index, role in enumerate(["user", "assistant", "user", "assistant"], 1):
        later = [*first[:index], Message(role, "Other"), *HELLO * (role == "assistant")]
        shared = next(
            n
            for n, pair in enumerate(zip([*prompt.token_ids, -1], chosen.encode(later), strict=False))
            if len(set(pair)) > 1
        )
        assert any(0 <= shared - point <= 20 for point in prompt.restore_points)
    assert len(prompt.restore_points) <= 5
