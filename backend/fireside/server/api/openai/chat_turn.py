"""One turn of a chat. Every API that takes messages translates its request into a ChatRequest for this."""

from functools import partial

from msgspec.structs import replace

from fireside.engine_api.settings import Sampling
from fireside.server.api.constraints import answer_rule
from fireside.server.api.errors import ApiError, blaming, too_long
from fireside.server.api.fields import stops
from fireside.server.api.openai.requests import ChatRequest, format_rule
from fireside.server.api.serving import api_state
from fireside.server.calls import person
from fireside.text.chat_format import ChatFormat
from fireside.text.openai_format import FieldError, read_messages, read_tools
from fireside.text.output_parser import Delta
from fireside.text.pipeline import Output
from fireside.text.prompt import RenderedPrompt
from fireside.text.render import is_far_too_long, render_chat
from fireside.worker.remote import RemoteModel

_TEMPLATE_OWN = {"messages", "tools", "documents", "add_generation_prompt", "speaker"}


class ChatTurn:
    def __init__(
        self, request: ChatRequest, sampling: Sampling, model: RemoteModel, context: int | None = None
    ) -> None:
        """A prompt that fills `context`, by default the model's, is refused."""
        self.model = model
        rule = answer_rule(request, format_rule(request.response_format))
        self.prompt = _prompt(request, rule, model, context or model.info.context)
        self.sampling = replace(
            sampling,
            max_tokens=request.max_completion_tokens or sampling.max_tokens,
            stop=stops(request.stop) or sampling.stop,
            logprobs=request.top_logprobs if request.logprobs else None,
        )
        self._remember = partial(api_state().generated_ids.remember, person(), model.info.path)
        # After a label such as "ASSISTANT:", the first space belongs to the label.
        follows_label = model.tokenizer.token_bytes(self.prompt.token_ids[-1])[-1:].strip()
        self._lead = " " if follows_label and not (rule or request.continue_final_message) else ""
        self._strips = bool(rule and self.prompt.reasoning)  # the grammar leaves room for what follows reasoning

    def answer(self, output: Output) -> str:
        return output.text.lstrip() if self._strips else output.text.removeprefix(self._lead)

    def more_answer(self, delta: Delta, output: Output) -> str:
        """What a TextDelta adds to `answer`."""
        return answer[-len(delta.text) :] if delta.text and (answer := self.answer(output)) else ""

    def remember(self, output: Output) -> None:
        """So that the reply is found in the cache when the client sends it back."""
        self._remember(output.text, output.answer_ids)


def _prompt(request: ChatRequest, rule: str | None, model: RemoteModel, context: int) -> RenderedPrompt:
    chat_format = model.chat_format()
    try:
        messages = read_messages(request.messages, may_have_pictures=bool(chat_format.vision))
        tools = read_tools(request.tools, request.tool_choice, parallel=request.parallel_tool_calls)
    except FieldError as error:
        raise ApiError(str(error), error.field, code=error.code) from None
    if is_far_too_long(chat_format, messages, tools, context):
        raise too_long("messages", context)
    if request.continue_final_message and (messages[-1].role != "assistant" or messages[-1].calls):
        raise ApiError("Only an assistant's text can be continued.", "continue_final_message")

    ids_of = partial(api_state().generated_ids.get, person(), model.info.path)
    messages = [
        replace(each, token_ids=ids_of(each.content)) if each.role == "assistant" else each for each in messages
    ]
    chat_format = _configured(chat_format, request)
    with blaming("tools"):
        prompt = render_chat(chat_format, messages, tools, rule, continue_last=request.continue_final_message)
    if len(prompt.token_ids) >= context:
        raise too_long("messages", context, len(prompt.token_ids))
    return prompt


def _configured(chat_format: ChatFormat, request: ChatRequest) -> ChatFormat:
    variables, effort = request.chat_template_kwargs, request.reasoning_effort
    if taken := [name for name in variables if name in _TEMPLATE_OWN or name.endswith("_token")]:
        raise ApiError(f"{taken[0]} is not a template's switch. Leave it out.", "chat_template_kwargs")
    if (is_on := variables.get("enable_thinking")) is not None and is_on != (effort != "none"):
        if not isinstance(is_on, bool):
            raise ApiError("enable_thinking must be true or false.", "chat_template_kwargs")
        effort = None if is_on else "none"
    return chat_format.with_reasoning(effort, request.reasoning_budget).with_variables(**variables)
