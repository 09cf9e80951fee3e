"""The routes, which lie outside /v1. Those for the tokenizer also answer as vLLM's do, for lm-evaluation-harness."""

from flask import Response

from fireside.chat.transfer.decoding import without_nulls
from fireside.kernels.paging import SLOTS
from fireside.server.api.errors import MAX_COUNTED_TOKENS, too_long_to_count
from fireside.server.api.fields import converted
from fireside.server.api.llama_cpp.adapter import LlamaAdapter
from fireside.server.api.llama_cpp.requests import DetokenizeRequest, TokenizeRequest, read_completion
from fireside.server.api.queueing import described_model, held_model, reserve_replies
from fireside.server.api.raw_prompts import listed
from fireside.server.api.serving import api_routes, serve
from fireside.server.calls import answer, json_body
from fireside.worker.remote import RemoteModel

routes = api_routes("llama_cpp")


@routes.post("/completion")
def complete() -> Response:
    model = held_model()
    body, sampling = read_completion(json_body(), model)
    reserve_replies(body.n * len(listed(body.prompt, body.n)))
    return serve(model, body, LlamaAdapter(body, sampling, model))


@routes.post("/tokenize")
def tokenize() -> Response:
    tokenizer, body = described_model().tokenizer, converted(without_nulls(json_body()), TokenizeRequest)
    text, add_bos = (body.content, body.add_special) if body.prompt is None else (body.prompt, body.add_special_tokens)
    if tokenizer.count(text, MAX_COUNTED_TOKENS) > MAX_COUNTED_TOKENS:
        raise too_long_to_count("content" if body.prompt is None else "prompt")
    ids = tokenizer.encode(text, add_bos=add_bos, control=body.parse_special)
    pieces = ({"id": id, "piece": _piece(tokenizer.spelled([id]))} for id in ids)
    return answer({"tokens": list(pieces) if body.with_pieces else ids, "count": len(ids)})


@routes.post("/detokenize")
def detokenize() -> Response:
    tokenizer, body = described_model().tokenizer, converted(without_nulls(json_body()), DetokenizeRequest)
    text = tokenizer.spelled(body.tokens).decode(errors="replace")
    return answer({"content": text, "prompt": text})


@routes.get("/tokenizer_info")
def tokenizer_info() -> Response:
    return answer(_tokenizer_info(described_model()))


@routes.get("/props")
def properties() -> Response:
    info = (model := described_model()).info
    return answer(
        {
            "default_generation_settings": {"n_ctx": info.context},
            "total_slots": SLOTS,
            "model_alias": info.name,
            "model_path": info.name,  # where the file lies is the owner's business
            "modalities": {"vision": bool(info.vision), "audio": False},
            **_tokenizer_info(model),
        }
    )


def _tokenizer_info(model: RemoteModel) -> dict[str, str | None]:
    tokenizer = model.tokenizer
    return {
        "chat_template": model.chat_format().source,
        "bos_token": tokenizer.spelling(tokenizer.bos_id) or None,
        "eos_token": tokenizer.spelling(tokenizer.eos_id) or None,
    }


def _piece(data: bytes) -> str | list[int]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)
