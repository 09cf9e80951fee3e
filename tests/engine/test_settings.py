import msgspec
import pytest

from fireside.engine_api.settings import Sampling, describe_settings
from fireside.errors import OptionError
from fireside.validation import parse

FIELDS = {field.name: field for field in describe_settings()}


def test_a_setting_is_described_as_it_is_declared():
    assert msgspec.to_builtins(FIELDS["top_p"]) == {
        "name": "top_p",
        "type": "number",
        "group": "Sampling",
        "label": "Top-p",
        "help": "Keeps the likeliest tokens that add up to this. 1 keeps all.",
        "default": 0.95,
        "slider": (0, 1, 0.01),
        "placeholder": "",
        "minimum": 0,
        "exclusive_minimum": None,
        "maximum": 1,
    }
    assert list(FIELDS)[:2] == ["temperature", "max_tokens"]
    assert set(Sampling.__struct_fields__) - set(FIELDS) == {"adapter", "token_healing", "logprobs"}


@pytest.mark.parametrize("field", [f for f in FIELDS.values() if f.maximum is not None], ids=lambda field: field.name)
def test_the_described_range_is_the_one_that_is_checked(field):
    parse(Sampling, {field.name: field.maximum})
    for unfit in (field.maximum + 1, field.exclusive_minimum if field.minimum is None else field.minimum - 1):
        with pytest.raises(OptionError, match=field.name):
            parse(Sampling, {field.name: unfit})
