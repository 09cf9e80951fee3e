from typing import Annotated

import msgspec
import pytest

from fireside.chat.commands import ConversationChange, NewMessage, NewReply
from fireside.engine_api.settings import Sampling
from fireside.invalid_value import InvalidValueError, explain
from fireside.server.routes.people import NewKey
from fireside.validation import parse

FILE = {"name": "a.txt", "text": ""}


@pytest.mark.parametrize(
    ("shape", "values", "path", "words"),
    [
        (ConversationChange, {"title": 5}, "title", "The title must be text or empty."),
        (
            ConversationChange,
            {"settings": {"system_prompt": "x" * 100_001}},
            "settings.system_prompt",
            "The system prompt can have at most 100,000 characters.",
        ),
        (
            ConversationChange,
            {"settings": {"x - at `y": 1}},
            "settings",
            "The settings cannot have a field 'x - at `y'.",
        ),
        (ConversationChange, {"scene": {"scan_depth": -1}}, "scene.scan_depth", "The scan depth must be at least 0."),
        (
            ConversationChange,
            {"scene": {"note": {"role": "robot"}}},
            "scene.note.role",
            "The role must be 'assistant', 'system' or 'user', not 'robot'.",
        ),
        (
            ConversationChange,
            {"scene": {"cast": [{"character": "bo"}] * 2}},
            "scene",
            "The scene cannot be used: a character is in the cast twice.",
        ),
        (ConversationChange, {"scene": {"cast": [{}]}}, "scene.cast[0].character", "The character must be given."),
        (NewMessage, {"attachments": [FILE] * 21}, "attachments", "The attachments can have at most 20 items."),
        (NewMessage, {"id": "../x"}, "id", "The id must be in the form that the manual gives."),
        (NewReply, {"turns": 2.5}, "turns", "The turns must be a whole number or empty."),
        (NewKey, {"name": " "}, "name", "The name must not be blank."),
        (Sampling, {"temperature": -0.5}, "temperature", "The temperature must be at least 0."),
    ],
)
def test_a_refusal_names_the_field_and_what_it_must_be(shape, values, path, words):
    with pytest.raises(InvalidValueError) as refused:
        parse(shape, values)
    assert (refused.value.path, refused.value.for_people()) == (path, words)


@pytest.mark.parametrize(
    ("value", "shape", "words"),
    [
        ([], dict, "it must be a set of named values"),
        ([[1]], list[tuple[int, int]], "[0] must have exactly 2 items"),
        ("", Annotated[str, msgspec.Meta(min_length=1)], "it must have at least 1 character"),
        (10**400, float, "it must be a smaller number"),
    ],
)
def test_a_files_problem_is_put_in_words(value, shape, words):
    with pytest.raises(msgspec.ValidationError) as refused:
        msgspec.convert(value, shape)
    assert explain(refused.value) == words
