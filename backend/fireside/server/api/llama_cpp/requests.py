"""What a client sends, with llama.cpp's names for sampling read as Fireside's."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from fireside.chat.transfer.decoding import without_nulls
from fireside.engine_api.settings import Sampling, Tokens
from fireside.server.api.errors import MAX_COUNTED_TOKENS, renaming
from fireside.server.api.fields import GenerationOptions, Stop, read
from fireside.server.api.openai.requests import Alternatives
from fireside.server.api.raw_prompts import RawPrompts
from fireside.text.openai_format import Choices
from fireside.worker.remote import RemoteModel

_NAMES = {  # llama.cpp's outranks Fireside's where a request has both
    "n_predict": "max_tokens",
    "n_cmpl": "n",
    "repeat_penalty": "repetition_penalty",
    "repeat_last_n": "repetition_range",
    "typical_p": "typical",
    "dry_penalty_last_n": "dry_range",
    "dry_sequence_breakers": "dry_breakers",
    "banned_strings": "banned_phrases",  # SillyTavern's
}
_RANDOM_SEED = 2**32 - 1
_LEAST_THRESHOLD = 1e-30  # for XTC's 0, which SillyTavern sends and Sampling does not take

Bias = Annotated[float, Meta(ge=-1e30, le=1e30)] | bool  # false is a ban


class LlamaRequest(GenerationOptions, frozen=True, kw_only=True):
    unsupported = {
        **GenerationOptions.unsupported,
        "grammar_lazy": "Use tools in /v1/chat/completions.",
        "image_data": "Send pictures to /v1/chat/completions.",
        "lora": "Name one in adapter.",
        "post_sampling_probs": "Probabilities are the model's own.",
    }

    prompt: RawPrompts
    n: Choices = 1
    max_tokens: Tokens | None = None
    stop: Stop | Annotated[list[Stop], Meta(max_length=64)] = ""
    n_probs: Alternatives = 0
    logit_bias: Annotated[list[tuple[Tokens | Stop, Bias]], Meta(max_length=2**18)] = []
    samplers: list[str] = []


class TokenizeRequest(Struct, frozen=True):
    """vLLM has the same route, and calls the text `prompt`."""

    content: str = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False
    prompt: str | None = None
    add_special_tokens: bool = True


class DetokenizeRequest(Struct, frozen=True):
    tokens: Annotated[list[Tokens], Meta(max_length=MAX_COUNTED_TOKENS)] = []


def read_completion(body: dict[str, Any], model: RemoteModel) -> tuple[LlamaRequest, Sampling]:
    given = without_nulls(body)
    renamed = {own: theirs for theirs, own in _NAMES.items() if theirs in given}
    given |= {own: given[theirs] for own, theirs in renamed.items()}
    given |= {name: model.info.context for name in ("repetition_range", "dry_range") if given.get(name) == -1}
    for name in ("dry_breakers", "banned_phrases"):
        if isinstance(texts := given.get(name), list):
            given[name] = [text for text in texts if text != ""]
    if isinstance(biases := given.get("logit_bias"), dict):
        given["logit_bias"] = [[int(key) if key.isdecimal() and len(key) < 9 else key, biases[key]] for key in biases]
    if given.get("seed") == _RANDOM_SEED:
        del given["seed"]
    if given.get("xtc_threshold") == 0:
        given["xtc_threshold"] = _LEAST_THRESHOLD
    if given.get("json_schema") == {}:
        given["json_schema"] = {"type": "object"}
    with renaming(renamed):
        request, sampling = read(given, LlamaRequest, model.sampling)
    sampling = _with_biases(sampling, request, model)
    return request, replace(sampling, min_p=_min_p(sampling, request.samplers))


def _with_biases(sampling: Sampling, request: LlamaRequest, model: RemoteModel) -> Sampling:
    """A text stands for each of its tokens. Ids that the model lacks are left out, since lists outlive models."""
    biases, banned = dict[int, float](), list(sampling.banned_tokens)
    for key, bias in request.logit_bias:
        tokens = model.tokenizer.encode_marker(key) if isinstance(key, str) else [key]
        for token in (token for token in tokens if token < model.info.vocabulary):
            if bias is False:
                banned.append(token)
            else:
                biases[token] = min(max(biases.get(token, 0.0) + bias, -100.0), 100.0)
    return replace(sampling, logit_bias=biases, banned_tokens=tuple(banned))


def _min_p(sampling: Sampling, order: list[str]) -> float:
    """Fireside applies temperature first, and llama.cpp by default last. This min-p keeps the same tokens."""
    is_first = next((name for name in order if name in ("temperature", "min_p")), None) == "temperature"
    return sampling.min_p if is_first or not sampling.temperature else sampling.min_p ** (1 / sampling.temperature)
