"""Calls the API through the official client, and checks every answer against that client's own types."""

import json

import anthropic
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.openai_api.models import WORDS

HELLO = [{"role": "user", "content": "Hello"}]
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 6}, "days": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "The forecast.", "parameters": CITY}},
    {"type": "function", "function": {"name": "clock"}},
]
SCHEMA_FORMAT = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY, "strict": True}}


class Caller:
    def __init__(self, server, key="any", **defaults):
        self.server = server
        self.client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0, timeout=120)
        self.defaults = {"model": "gpt-4o", "seed": 1} | defaults

    def chat(self, messages=HELLO, **fields):
        raw = self.client.chat.completions.with_raw_response.create(messages=messages, **self.defaults | fields)
        return ChatCompletion.model_validate_json(raw.text, strict=True)

    def say(self, messages=HELLO, **fields):
        return self.chat(messages, **fields).choices[0].message.content

    def chunks(self, messages=HELLO, **fields):
        stream = self.client.chat.completions.create(messages=messages, stream=True, **self.defaults | fields)
        return [ChatCompletionChunk.model_validate(chunk.to_dict(), strict=True) for chunk in stream]

    def complete(self, prompt, **fields):
        raw = self.client.completions.with_raw_response.create(prompt=prompt, **self.defaults | fields)
        return Completion.model_validate_json(raw.text, strict=True)


def anthropic_client(server, key="any"):
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0, timeout=120)


def wordy(server):
    """A caller to whom a random model says eight words."""
    return Caller(server, max_tokens=8, logit_bias=WORDS)


def joined(chunks):
    """The chunks as the client itself puts them together."""
    state = ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def calls_in(message):
    return [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]
