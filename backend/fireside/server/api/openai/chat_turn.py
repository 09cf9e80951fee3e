"""One turn of a chat. Every API that takes messages translates its request into a ChatRequest for this."""

from functools import partial

from msgspec.structs import replace

from fireside.engine_api.settings import Sampling
from fireside.server.api.constraints import answer_rule
from fireside.server.api.fields import stops
from fireside.server.api.openai.chat_prompt import chat_prompt
from fireside.server.api.openai.requests import ChatRequest, format_rule
from fireside.server.api.serving import api_state
from fireside.server.calls import person
from fireside.text.output_parser import Delta
from fireside.text.pipeline import Output
from fireside.worker.remote import RemoteModel


class ChatTurn:
    def __init__(
        self, request: ChatRequest, sampling: Sampling, model: RemoteModel, context: int | None = None
    ) -> None:
        """A prompt that fills `context`, by default the model's, is refused."""
        self.model, known = model, api_state().generated_ids
        rule = answer_rule(request, format_rule(request.response_format))
        ids_of = partial(known.get, person(), model.info.path)
        self.prompt = chat_prompt(request, rule, model.chat_format(None), context or model.info.context, ids_of)
        self.sampling = replace(
            sampling,
            max_tokens=request.max_completion_tokens or sampling.max_tokens,
            stop=stops(request.stop) or sampling.stop,
            logprobs=request.top_logprobs if request.logprobs else None,
        )
        self._remember = partial(known.remember, person(), model.info.path)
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
