"""POST /v1/embeddings. There is one embedding model, so the one that a request names is not looked at."""

import base64
from array import array
from pathlib import PurePath
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from fireside.errors import ModelError, OptionError
from fireside.server.api.errors import ApiError, unavailable
from fireside.worker.embedder import Embedder

MAX_INPUTS, MAX_CHARACTERS = 2048, 1_200_000


class EmbeddingRequest(msgspec.Struct, frozen=True):
    input: str | Annotated[list[str | int | list[int]], Meta(min_length=1, max_length=MAX_INPUTS)]
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None


class Embedding(msgspec.Struct, frozen=True, tag_field="object", tag="embedding"):
    index: int
    embedding: list[float] | str


class EmbeddingUsage(msgspec.Struct, frozen=True):
    prompt_tokens: int
    total_tokens: int


class Embeddings(msgspec.Struct, frozen=True, tag_field="object", tag="list"):
    data: list[Embedding]
    model: str
    usage: EmbeddingUsage


def embed(embedder: Embedder, request: EmbeddingRequest) -> Embeddings:
    if not embedder.model:  # not a 503, which a client would try again
        message = "This server has no embedding model. Start it without `--embedding-model none`."
        raise ApiError(message, code="not_found", status=404)
    try:
        embedded = embedder.embed(_texts(request))
    except ModelError as error:
        raise unavailable(str(error)) from None
    except OptionError as error:
        raise ApiError(str(error), param="input", code="context_length_exceeded") from None
    width = len(embedded.vectors[0]) // 4
    if request.dimensions not in (None, width):
        raise ApiError(f"The embedding model's vectors have {width} dimensions. Leave it out.", param="dimensions")
    is_base64 = request.encoding_format == "base64"
    data = [
        Embedding(index, base64.b64encode(vector).decode() if is_base64 else array("f", vector).tolist())
        for index, vector in enumerate(embedded.vectors)
    ]
    return Embeddings(data, PurePath(embedder.model).name, EmbeddingUsage(embedded.tokens, embedded.tokens))


def _texts(request: EmbeddingRequest) -> list[str]:
    given = [request.input] if isinstance(request.input, str) else request.input
    texts = [each for each in given if isinstance(each, str)]
    if len(texts) < len(given):
        raise ApiError(
            "Send text, since token ids are another model's. In LangChain, set check_embedding_ctx_length=False.",
            param="input",
        )
    if not all(texts):
        raise ApiError("An input is empty. Leave it out.", param="input")
    if sum(map(len, texts)) > MAX_CHARACTERS:
        raise ApiError(f"The inputs have more than {MAX_CHARACTERS:,} characters. Send them in parts.", param="input")
    return texts
