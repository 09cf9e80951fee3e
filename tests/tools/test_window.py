"""A full context, in each family's template, with tools listed and called."""

from random import Random

import pytest

from fireside.errors import ContextLengthError
from fireside.text.messages import Message, Tool, ToolCall
from fireside.text.render import ToolFormat, Tools, render_chat
from fireside.text.window import fit
from tests.text.families import TEMPLATES, chat_format

CLOCK = [Tool("clock", "The time. " * 40)]
LIMITS = {"context": 2500, "reply_tokens": 100}


@pytest.mark.parametrize("family", TEMPLATES)
def test_the_window_begins_at_a_question_and_renders_as_the_api_does(family):
    plain, chance, messages, start = chat_format(family), Random(0), [], 0
    for turn in range(10):
        messages.append(Message("user", f"Question {turn}?"))
        for step in range(chance.randint(1, 2)):
            calls = [ToolCall(f"call{turn}{step}{index}00", "clock", {}, "{}") for index in range(chance.randint(1, 2))]
            messages.append(Message("assistant", "", calls=calls))
            messages += [Message("tool", "Noon. " * chance.randint(1, 25), "clock", call_id=each.id) for each in calls]
            prompt, start, _ = fit(ToolFormat(plain, CLOCK), messages, start=start, **LIMITS)
            assert messages[start].role == "user"
            assert prompt == render_chat(plain, messages[start:], Tools(CLOCK, CLOCK)).token_ids
        messages.append(Message("assistant", "It is noon."))
    assert start > 0


def test_too_many_tools_are_named_as_the_cause():
    crowded = ToolFormat(chat_format("qwen3.5"), [Tool("clock", "The time. " * 300)])
    with pytest.raises(ContextLengthError, match=r"list of tools takes about 3,.* Offer fewer"):
        fit(crowded, [Message("user", "Hi")], **LIMITS)
