"""Where the words matter."""

import openai
import pydantic

from tests.openai_api.wire import calls_in

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]


class Place(pydantic.BaseModel):
    city: str


def test_a_conversation_is_answered_and_its_history_is_not_read_again(talker):
    first = talker.chat(FRANCE)
    assert (first.choices[0].finish_reason, "Paris" in first.choices[0].message.content) == ("stop", True)
    second = talker.chat([*FRANCE, first.choices[0].message, {"role": "user", "content": "And of Italy?"}])
    assert "Rome" in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens


def test_the_clients_own_parser_gets_its_object(talker):
    answer = talker.client.chat.completions.parse(messages=FRANCE, response_format=Place, **talker.defaults)
    assert answer.choices[0].message.parsed == Place(city="Paris")


def test_a_tool_is_called_and_its_result_is_used(talker):
    tools = [openai.pydantic_function_tool(Place, name="get_temperature", description="The temperature in a city.")]
    history = [{"role": "user", "content": "What is the temperature in Oslo?"}]
    asked = talker.defaults | {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    with talker.client.chat.completions.stream(messages=history, **asked) as stream:
        first = stream.get_final_completion().choices[0].message
    assert calls_in(first) == [("get_temperature", {"city": "Oslo"})]
    history += [first, {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "It is 17 degrees in Oslo."}]
    assert "17" in talker.say(history, tools=tools, tool_choice="none")


def test_a_reply_can_be_begun_for_the_model(talker):
    begun = {"role": "assistant", "content": "The capital of France is"}
    assert talker.say([*FRANCE, begun], extra_body={"continue_final_message": True}).startswith(" Paris")


def test_a_prompt_that_just_fits_gets_what_room_is_left(talker):
    answer = talker.complete([5000] * 511, extra_body={"ignore_eos": True})
    assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == (1, "length")
