"""A conversation's settings: whether they can be used, and the sampling that they come to."""

import msgspec

from fireside.chat.records import Settings
from fireside.engine.settings import Sampling
from fireside.errors import OptionError, suggest
from fireside.text.builtin_formats import BUILTIN_FORMATS
from fireside.text.chat_format import OWN_TEMPLATE
from fireside.validation import parse
from fireside.worker.remote import RemoteModel

PROMPT_FORMATS = (OWN_TEMPLATE, *BUILTIN_FORMATS)


def checked(settings: Settings) -> Settings:
    """`settings`, unless something in them would only fail later, when a reply is asked for."""
    parse(Sampling, settings.sampling)
    if settings.prompt_format not in (None, *PROMPT_FORMATS):
        name = str(settings.prompt_format)
        raise OptionError(f"Unknown prompt format {name!r}. {suggest(name, PROMPT_FORMATS)}")
    return settings


def sampling_for(model: RemoteModel, settings: Settings) -> Sampling:
    return parse(Sampling, msgspec.structs.asdict(model.sampling) | settings.sampling)
