"""A conversation's settings: whether they can be used, and the sampling that they come to."""

import msgspec

from fireside.chat.records import Settings
from fireside.engine_api.settings import Sampling
from fireside.text.chat_format import parse_format_name
from fireside.validation import parse
from fireside.worker.remote import RemoteModel


def checked(settings: Settings) -> Settings:
    """`settings`, unless something in them would only fail later, when a reply is asked for."""
    parse(Sampling, settings.sampling)
    return msgspec.structs.replace(settings, prompt_format=parse_format_name(settings.prompt_format))


def sampling_for(model: RemoteModel, settings: Settings) -> Sampling:
    return parse(Sampling, msgspec.structs.asdict(model.sampling) | settings.sampling)
