"""The pipeline's events as llama.cpp's server writes a completion."""

from collections.abc import Sequence

from msgspec.structs import replace

from fireside.engine_api.messages import TokenLogprobs
from fireside.engine_api.settings import Sampling
from fireside.server.api.constraints import answer_rule
from fireside.server.api.fields import stops
from fireside.server.api.llama_cpp.requests import LlamaRequest
from fireside.server.api.openai.choices import LEAST_LOGPROB
from fireside.server.api.raw_prompts import listed, render_raw
from fireside.server.api.responder import Adapter, server_event
from fireside.text.output_parser import Delta
from fireside.text.pipeline import Output
from fireside.worker.remote import RemoteModel

Fields = dict[str, object]


class LlamaAdapter(Adapter):
    def __init__(self, request: LlamaRequest, sampling: Sampling, model: RemoteModel) -> None:
        rule = answer_rule(request)
        self.prompts = [render_raw(prompt, model, rule) for prompt in listed(request.prompt, request.n)]
        self.sampling = replace(
            sampling, max_tokens=request.max_tokens or None, stop=stops(request.stop), logprobs=request.n_probs or None
        )
        self.n, self.prefill_only = request.n, request.max_tokens == 0
        self._model, self._tokenizer = model.info.name, model.tokenizer

    def add(self, delta: Delta, output: Output) -> bytes:
        counts = {
            "tokens_predicted": len(output.answer_ids),
            "tokens_evaluated": len(self.prompts[delta.choice // self.n].token_ids),
        }
        text = self._text(delta.choice, delta.text, delta.token_ids, delta.logprobs)
        return server_event(text | counts | {"stop": False})

    def finish(self, choice: int, output: Output) -> bytes:
        return server_event(self._text(choice, "", [], []) | self._ending(output))

    def whole(self, outputs: Sequence[Output]) -> Fields | list[Fields]:
        results = [
            self._text(choice, output.text, output.answer_ids, output.logprobs) | self._ending(output)
            for choice, output in enumerate(outputs)
        ]
        return results if len(results) > 1 else results[0]

    def _text(self, choice: int, text: str, tokens: list[int], logprobs: list[TokenLogprobs]) -> Fields:
        probabilities = [
            self._token(each.token_id, each.logprob)
            | {"top_logprobs": [self._token(*top) for top in each.alternatives]}
            for each in logprobs
        ]
        fields: Fields = {"index": choice, "content": text, "tokens": tokens}
        return fields | {"completion_probabilities": probabilities} if probabilities else fields

    def _token(self, id: int, logprob: float) -> Fields:
        data = self._tokenizer.spelled([id])
        text = data.decode(errors="ignore")
        return {"id": id, "token": text, "bytes": list(data), "logprob": max(logprob, LEAST_LOGPROB)}

    def _ending(self, output: Output) -> Fields:
        usage, speed = output.usage, output.usage.tokens_per_second
        prefilled = usage.prompt_tokens - usage.cached_tokens
        return {
            "stop": True,
            "stop_type": "word" if output.stop_string else "eos" if output.finish_reason == "stop" else "limit",
            "stopping_word": output.stop_string or "",
            "truncated": output.finish_reason == "context",
            "model": self._model,
            "tokens_predicted": usage.reply_tokens,
            "tokens_evaluated": usage.prompt_tokens,
            "tokens_cached": usage.cached_tokens,
            "timings": {
                "cache_n": usage.cached_tokens,
                "prompt_n": prefilled,
                "prompt_ms": 1000 * usage.first_token_seconds,
                "prompt_per_second": usage.first_token_seconds and prefilled / usage.first_token_seconds,
                "predicted_n": usage.reply_tokens,
                "predicted_ms": speed and 1000 * usage.reply_tokens / speed,
                "predicted_per_second": speed,
            },
        }
