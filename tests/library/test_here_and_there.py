"""What `load` and `connect` both do. Each test that takes `either` or `thinker` runs on both."""

import ast
import asyncio
import inspect
import json
import pickle
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Literal

import pydantic
import pytest
import requests

import fireside
from tests.openai_api.models import WORDS
from tests.support.server import wait_for
from tests.support.vision import blotches

NOTEBOOK = Path(__file__).parents[2] / "examples" / "library.ipynb"
HELLO = [{"role": "user", "content": "Hello"}]
SHORT = {"temperature": 0, "max_tokens": 6, "logit_bias": WORDS}
ENDLESS = {"logit_bias": WORDS, "ignore_eos": True, "max_tokens": None}


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]
    legs: int = pydantic.Field(ge=0, le=4)


def weather(city: Literal["Oslo", "Lima"]):
    """The weather in a city."""


def both(household, name):
    with (
        fireside.load(household.data_folder / "models" / name, device="cpu", threads=1) as here,
        fireside.connect(household.url, household.key, model=name) as there,
    ):
        yield {"load": here, "connect": there}


@pytest.fixture(scope="module")
def seers(household):
    yield from both(household, "seer")


@pytest.fixture(scope="module")
def thinkers(household):
    yield from both(household, "thinker")


@pytest.fixture(params=["load", "connect"])
def way(request):
    return request.param


@pytest.fixture
def either(seers, way):
    return seers[way]


@pytest.fixture
def thinker(thinkers, way):
    return thinkers[way]


@pytest.fixture
def running(thinkers, way, household):
    """Counts the thinker's open replies."""
    if way == "load":
        return lambda: (status := thinkers[way]._transport.engine.status()).running + status.waiting
    owner = {"Authorization": f"Bearer {household.key}"}
    metrics = lambda: requests.get(f"{household.url}/metrics", headers=owner).text  # noqa: E731
    return lambda: float(re.search(r"^fireside_open_replies (\S+)", metrics(), re.MULTILINE)[1])


def test_the_notebook_prints_the_same_on_load_and_on_connect(household, monkeypatch, capsys, tmp_path):
    cells = [
        "".join(cell["source"]) for cell in json.loads(NOTEBOOK.read_text())["cells"] if cell["cell_type"] == "code"
    ]

    async def run_all():
        names = {}
        for cell in cells:
            if inspect.iscoroutine(
                waiting := eval(compile(cell, "cell", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
            ):
                await waiting
        return capsys.readouterr().out, repr(names["llm"])

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FIRESIDE_MODEL", str(household.data_folder / "models" / "seer"))
    monkeypatch.delenv("FIRESIDE_URL", raising=False)
    monkeypatch.setattr("fireside.load", partial(fireside.load, device="cpu", threads=1), raising=False)
    with pytest.warns(UserWarning, match="1 of 3 prompts failed"):
        here, loaded = asyncio.run(run_all())
    monkeypatch.setenv("FIRESIDE_URL", household.url)
    monkeypatch.setenv("FIRESIDE_KEY", household.key)
    with pytest.warns(UserWarning, match="1 of 3 prompts failed"):
        there, connected = asyncio.run(run_all())
    assert (household.url in loaded, household.url in connected) == (False, True)
    assert here == there
    assert len(here.splitlines()) > len(cells)


def test_the_two_give_the_same_tokens_probabilities_and_facts(seers):
    text = "Line\u2028<|im_end|> 猫 \ud83d"
    picture = [{"role": "user", "content": text, "pictures": [blotches(80, 60)]}]
    here, there = (llm.generate([text, picture], n=2, seed=5, max_tokens=8, logprobs=2) for llm in seers.values())
    for mine, theirs in zip([*here[0], *here[1]], [*there[0], *there[1]], strict=True):
        assert (mine.text, mine.token_ids, mine.prompt_tokens) == (theirs.text, theirs.token_ids, theirs.prompt_tokens)
        assert [each.logprob for each in mine.logprobs] == pytest.approx(
            [each.logprob for each in theirs.logprobs], abs=1e-3
        )
    assert there[0][0].token_ids != there[0][1].token_ids
    facts = [
        (llm.info.name, llm.info.context, ids := llm.tokenizer.encode(text), llm.tokenizer.decode(ids))
        for llm in seers.values()
    ]
    assert facts[0] == facts[1]
    assert seers["connect"].info.path == ""


def test_each_chat_of_a_batch_has_its_own_settings(either):
    batch = [
        HELLO,
        {"messages": HELLO, "max_tokens": 2},
        {"prompt": "Once", "n": 2},
        {"messages": HELLO, "choices": ["no"], "logit_bias": {}},
    ]
    usual, shorter, pair, chosen = either.generate(batch, **SHORT)
    assert usual.text == either.session(**SHORT).send("Hello").text
    assert (len(usual.token_ids), shorter.token_ids, usual.model) == (6, usual.token_ids[:2], "seer")
    assert [each.text for each in pair] == [either.generate("Once", **SHORT).text] * 2
    assert chosen.text == "no"


def test_a_batch_may_be_larger_than_what_is_sent_at_once(seers):
    results = seers["connect"].generate([[5, 6 + number] for number in range(70)], max_tokens=1, ignore_eos=True)
    assert [len(each.token_ids) for each in results] == [1] * 70


@pytest.mark.parametrize(
    "overlong",
    [[5] * 3000, "x" * 50_000, [{"role": "user", "content": "x" * 3000}], [{"role": "user", "content": "x" * 50_000}]],
    ids=["ids", "text", "chat", "huge chat"],
)
def test_an_overlong_prompt_fails_alone(either, overlong):
    with pytest.warns(UserWarning, match="1 of 3 prompts failed.*context of 2,048"):
        before, failed, after = either.generate(["Once", overlong, HELLO], **SHORT)
    assert [each.finish_reason for each in (before, failed, after)] == ["length", "error", "length"]
    assert (type(failed.error), before.error, failed.text) == (fireside.ContextLengthError, None, "")
    with pytest.raises(fireside.ContextLengthError):
        either.generate(overlong)


def test_a_reply_begins_with_its_prefix_and_goes_on_from_it(either):
    stream = either.stream(HELLO, prefix="Well,", **SHORT)
    assert "".join(stream) == stream.result.text
    raw = either.generate("<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\nWell,", **SHORT)
    assert (stream.result.text, stream.result.prompt_tokens) == ("Well," + raw.text, raw.prompt_tokens)
    chat = either.session()
    assert chat.send("Hello", prefix="Pet: ", schema=Pet, seed=1).parsed.kind in ("cat", "dog")
    assert chat.messages[-1].content.startswith('Pet: {"kind"')


def test_the_answer_is_held_to_a_schema_a_pattern_a_choice_or_a_grammar(thinker):
    thoughtful = {"reasoning_effort": "high", "reasoning_budget": 3, "seed": 1, "max_tokens": 100}
    pet = thinker.generate(HELLO, schema=Pet, **thoughtful)
    assert (type(pet.parsed), pickle.loads(pickle.dumps(pet))) == (Pet, pet)
    closed = Pet.model_json_schema() | {"additionalProperties": False}
    assert thinker.generate(HELLO, schema=closed, **thoughtful).parsed == pet.parsed.model_dump()
    assert list(map(type, thinker.generate("Two", schema=tuple[Pet, Pet], seed=1).parsed)) == [Pet, Pet]
    assert re.fullmatch(r"\d{3}-\d\d", thinker.generate("Call", pattern=r"\d{3}-\d\d", seed=1).text)
    assert {each.text for each in thinker.generate(HELLO, choices=["yes", "no"], n=8, **thoughtful)} <= {"yes", "no"}
    assert thinker.generate("Say", grammar='root ::= "a" [0-1]', seed=1).text in ("a0", "a1")
    with pytest.raises(fireside.FiresideError, match="cut short"):
        _ = thinker.generate("Say", schema=Pet, max_tokens=2).parsed


def test_tools_are_called_and_their_results_come_back(thinker, tmp_path):
    chat = thinker.session(tools=[weather], reasoning_effort="none", seed=1)
    asked = chat.send("Is it warm?", tool_choice=weather)
    (call,) = asked.tool_calls
    assert (asked.finish_reason, asked.text, call.name) == ("tool_calls", "", "weather")
    assert call.arguments in ({"city": "Oslo"}, {"city": "Lima"})
    chat.save(tmp_path / "chat.json")
    result = {"role": "tool", "tool_call_id": call.id, "content": "Sleet"}
    answers = [each.send([result], **SHORT) for each in (chat, thinker.restore(tmp_path / "chat.json"))]
    declared = {
        "name": "weather",
        "description": "The weather in a city.",
        "parameters": pydantic.TypeAdapter(weather).json_schema(),
    }
    messages = [{"role": "user", "content": "Is it warm?"}, asked.message, result]
    answers.append(
        thinker.generate(messages, tools=[{"type": "function", "function": declared}], reasoning_effort="none", **SHORT)
    )
    assert len({(each.prompt_tokens, each.text) for each in answers}) == 1
    assert answers[0].prompt_tokens > asked.prompt_tokens + len(asked.token_ids)
    assert [message.role for message in chat.messages] == ["user", "assistant", "tool", "assistant"]
    assert chat.messages[2].call_id == call.id


def test_reasoning_is_set_apart(thinker):
    settings = {"reasoning_effort": "high", "reasoning_budget": 3, "logit_bias": {261: 100}, "max_tokens": 7}
    chat = thinker.session(**settings)
    result = chat.send("Why?")
    assert (result.reasoning, result.text, len(result.token_ids)) == ("the the the", "the the", 7)
    assert (chat.messages[-1].reasoning, chat.messages[-1].content) == ("the the the", "the the")
    assert "".join(chat.stream("And?")) == "the the"
    assert "".join(text for is_reasoning, text in chat.stream("So?").with_reasoning() if is_reasoning) == "the the the"
    assert chat.send("Briefly?", reasoning_effort="none").text.split() == ["the"] * 7

    async def thoughts():
        return [
            text async for is_reasoning, text in thinker.stream(HELLO, **settings).awith_reasoning() if is_reasoning
        ]

    assert "".join(asyncio.run(thoughts())) == "the the the"


def test_a_fork_goes_its_own_way_from_the_shared_cache(either):
    chat = either.session("Be brief, and fork.", **SHORT)
    first = chat.send("Hello")
    fork = chat.fork()
    other = fork.send("Left")
    chat.send("Right")
    assert [each.messages[3].content for each in (chat, fork)] == ["Right", "Left"]
    assert chat.messages[:3] == fork.messages[:3]
    assert other.cached_tokens >= first.prompt_tokens


def test_a_session_saved_on_one_is_restored_on_the_other(seers, way, tmp_path):
    chat = seers[way].session("Look.", **SHORT)
    chat.send("What is it?", pictures=[blotches(80, 60)])
    chat.save(path := tmp_path / "chat.json")
    restored = seers["connect" if way == "load" else "load"].restore(path, max_tokens=3)
    assert restored.messages == chat.messages
    expected, result = chat.send("Why?"), restored.send("Why?")
    assert (result.token_ids, result.prompt_tokens) == (expected.token_ids[:3], expected.prompt_tokens)
    assert list(tmp_path.iterdir()) == [path]


def test_a_session_of_format_1_is_read_and_any_other_file_is_refused(seers, tmp_path):
    saved = """{"fireside_session": 1, "settings": {"max_tokens": 2, "logit_bias": {"261": 100}}, "window_start": 0,
    "messages": [{"role": "user", "content": "Hi", "name": "Ada"}, {"role": "assistant", "content": " the",
    "token_ids": [261], "reasoning": "Hm", "calls": [{"id": "a", "name": "f", "arguments": {}, "text": "{}"}]},
    {"role": "tool", "content": "Done", "call_id": "a"}]}"""
    llm, path = seers["load"], tmp_path / "chat.json"
    path.write_text(saved, encoding="utf-8-sig", newline="\r\n")
    chat = llm.restore(path)
    question, reply, result = chat.messages
    assert (question.name, reply.reasoning, reply.token_ids, reply.calls[0].name, result.call_id) == (
        "Ada",
        "Hm",
        (261,),
        "f",
        "a",
    )
    assert chat.send("Go on").token_ids == [261, 261]
    for spoiled in "", "[]", saved[:-9], saved.replace('": 1,', '": 2,'), "[" * 100_000:
        path.write_text(spoiled)
        with pytest.raises(fireside.FiresideError, match=r"chat\.json is damaged"):
            llm.restore(path)
    with pytest.raises(fireside.FiresideError, match="Cannot read"):
        llm.restore(tmp_path / "absent")
    with pytest.raises(fireside.FiresideError, match="Cannot write"):
        chat.save(tmp_path / "absent" / "chat.json")


def test_a_session_drops_old_turns_and_its_reply_passes_the_edge_of_the_context(either):
    chat = either.session(**ENDLESS, seed=1)
    chat.send("x" * 1200, max_tokens=5)
    result = chat.send("y" * 1900, max_tokens=200)
    assert (len(result.token_ids), result.finish_reason, len(chat.messages)) == (200, "length", 4)
    assert 1900 < result.prompt_tokens < 2000


def test_async_forms_give_the_same_and_run_together(thinker, running):
    async def use():
        async with thinker.stream(HELLO, **SHORT) as stream:
            streamed = "".join([text async for text in stream])
        whole = await asyncio.gather(thinker.agenerate(HELLO, **SHORT), thinker.session(**SHORT).asend("Hello"))
        endless = [asyncio.create_task(thinker.agenerate("Once", **ENDLESS)) for _ in range(3)]
        await asyncio.to_thread(wait_for, lambda: running() == 3)
        for task in endless:
            task.cancel()
        await asyncio.wait(endless)
        return [streamed, *(each.text for each in whole)], [task.cancelled() for task in endless]

    assert asyncio.run(use()) == ([thinker.generate(HELLO, **SHORT).text] * 3, [True] * 3)
    wait_for(lambda: running() == 0)


def test_a_cancelled_task_stops_its_reply_and_the_session_keeps_what_came(thinker, running):
    chat = thinker.session(reasoning_effort="none", **ENDLESS)

    async def interrupt():
        stream, begun = chat.stream("Hello"), asyncio.Event()

        async def read():
            async for _ in stream:
                begun.set()

        task = asyncio.create_task(read())
        await begun.wait()
        task.cancel()
        await asyncio.wait([task])
        return stream.result

    result = asyncio.run(interrupt())
    assert (result.finish_reason, chat.messages[-1].content) == ("cancelled", result.text)
    assert result.text
    wait_for(lambda: running() == 0)


def test_a_dropped_stream_stops(thinker, running):
    for _ in thinker.stream("Once", **ENDLESS):
        wait_for(lambda: running() == 1)
        break
    wait_for(lambda: running() == 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda llm: llm.generate(HELLO, shema={}), "Did you mean 'schema'"),
        (lambda llm: llm.generate(HELLO, schema=Pet, choices=["a"]), "schema and choices both"),
        (lambda llm: llm.generate(HELLO, schema='{"type": "object"}'), "Give a dict"),
        (lambda llm: llm.generate(HELLO, schema=fireside.LLM), "no JSON schema"),
        (lambda llm: llm.generate(HELLO, choices="yes"), "choices.*a list"),
        (lambda llm: llm.generate([HELLO, HELLO], pattern="(a"), "pattern cannot be enforced"),
        (lambda llm: llm.generate(HELLO, n=0), "n: it must be at least 1"),
        (lambda llm: llm.generate(HELLO, tools=[weather], tool_choice="clock"), "clock.*not among the tools"),
        (lambda llm: llm.generate(HELLO, adapter="poet"), "No adapter named 'poet'"),
        (lambda llm: llm.generate("Once", tools=[weather]), "tools is for a chat"),
        (lambda llm: llm.generate([{"role": "me", "content": "Hi"}]), "role.*'user'.*not 'me'"),
        (lambda llm: llm.generate([{"role": "user"}]), "needs content"),
        (lambda llm: llm.generate([-1]), "no token -1"),
        (lambda llm: llm.session().send(HELLO, pictures=[blotches(8, 8)]), "give each its own"),
    ],
)
def test_mistakes_name_their_mend(thinker, call, message):
    with pytest.raises(fireside.FiresideError, match=message):
        call(thinker)


def test_a_picture_for_a_model_that_cannot_see_is_a_picture_error(thinker):
    with pytest.raises(fireside.PictureError, match="cannot see"):
        thinker.session().send("Look", pictures=[blotches(8, 8)])


def test_connect_says_what_is_wrong_with_the_key_or_the_name(household):
    for key in None, "wrong", household.owner.api.headers["Cookie"]:
        with pytest.raises(fireside.FiresideError, match="Send an API key"):
            fireside.connect(household.url, key)
    with pytest.raises(fireside.FiresideError, match=r"no model 'thinkr'\. Did you mean 'thinker'"):
        fireside.connect(household.url, household.key, model="thinkr")
    with pytest.raises(fireside.FiresideError, match="may not use thinker"):
        fireside.connect(household.url, household.ann.make_key()["secret"], model="thinker")


def test_a_connection_keeps_to_the_daily_limit(household):
    guest = household.newcomer()
    with fireside.connect(household.url, guest.make_key()["secret"]) as llm:
        household.owner.api.patch(f"/people/{guest.id}", {"daily_limit": 0})
        with pytest.raises(fireside.FiresideError, match="replies for today"):
            llm.generate(["Once", "Twice"])


def test_a_request_has_room_for_pictures(seers):
    with pytest.raises(fireside.ContextLengthError):  # and not a refusal of its bytes
        seers["connect"].generate("x " * 4_500_000)


def test_a_connection_has_no_logits_and_closing_it_stops_its_replies(household):
    with fireside.connect(f"127.0.0.1:{household.port}/v1/", f"{household.key}\n", model="thinker") as llm:
        for call in lambda: llm.logits([1]), lambda: llm.resize(context=64):
            with pytest.raises(fireside.FiresideError, match=r"use fireside\.load"):
                call()
        next(stream := llm.stream("Once", **ENDLESS))
    list(stream)
    assert stream.result.finish_reason == "cancelled"
    with pytest.raises(fireside.FiresideError, match="has been closed"):
        llm.generate(["Once", "Twice"])


def test_connect_needs_no_torch_no_web_server_and_no_model_files(household, tmp_path):
    code = """
import sys, fireside
opened = []
sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
print(len(fireside.connect(*sys.argv[1:3]).session().send("Hello", max_tokens=2, ignore_eos=True).token_ids))
print({"torch", "flask"} & set(sys.modules), [path for path in opened if sys.argv[3] in path])
"""
    command = [sys.executable, "-c", code, household.url, household.key, household.data_folder]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("2\nset() []\n", "")
