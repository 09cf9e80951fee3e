"""POST /v1/audio/transcriptions. There is one speech model, so the one that a request names is not looked at."""

import io
import math
from typing import Annotated, Literal

import msgspec
from flask import Response, request
from msgspec import Meta
from werkzeug.formparser import parse_form_data

from fireside.errors import ModelError
from fireside.server.api.errors import ApiError, unavailable
from fireside.server.api.responder import server_event
from fireside.server.calls import answer
from fireside.speech.messages import Segment, Transcript
from fireside.validation import convert
from fireside.worker.transcriber import Transcriber


class TranscriptionRequest(msgspec.Struct, frozen=True):
    """The fields of a multipart form, beside its `file`."""

    language: str = ""
    prompt: Annotated[str, Meta(max_length=10_000)] = ""
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    temperature: Annotated[float, Meta(ge=0, le=1)] = 0
    stream: bool = False


def transcribe(transcriber: Transcriber) -> Response:
    # Flask's own parser would put a large file on disk.
    _, form, files = parse_form_data(request.environ, stream_factory=lambda *_, **__: io.BytesIO())
    if not (audio := files["file"].read() if "file" in files else b""):
        raise ApiError("Send a recording as the part `file` of a multipart form.", param="file")
    if "word" in form.getlist("timestamp_granularities[]"):
        raise ApiError("Only segments have timestamps. Leave out `word`.", param="timestamp_granularities")
    asked = convert(form.to_dict(), TranscriptionRequest, strict=False)
    language = asked.language.lower().partition("-")[0] or None  # a browser says en-GB
    try:
        transcript = transcriber.transcribe(audio, language, asked.prompt or None, asked.temperature)
    except ModelError as error:  # a client tries a 503 again
        raise (
            unavailable(str(error)) if transcriber.model else ApiError(str(error), code="not_found", status=404)
        ) from None
    return _written(transcript, asked)


def _written(transcript: Transcript, asked: TranscriptionRequest) -> Response:
    text = transcript.text
    if asked.stream:
        events = {"type": "transcript.text.delta", "delta": text}, {"type": "transcript.text.done", "text": text}
        return Response(list(map(server_event, events)), mimetype="text/event-stream")
    usage = {"type": "duration", "seconds": math.ceil(transcript.duration)}
    match asked.response_format:
        case "json":
            return answer({"text": text, "usage": usage})
        case "verbose_json":
            return answer(msgspec.structs.asdict(transcript) | {"task": "transcribe", "text": text, "usage": usage})
        case "srt":
            text = "\n".join(f"{number}\n{_cue(each, ',')}" for number, each in enumerate(transcript.segments, 1))
        case "vtt":
            text = "\n".join(["WEBVTT\n", *(_cue(each, ".") for each in transcript.segments)])
    return Response(text, mimetype="text/plain")


def _cue(segment: Segment, point: str) -> str:
    def clock(seconds: float) -> str:
        whole, thousandths = divmod(round(seconds * 1000), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{thousandths:03}"

    return f"{clock(segment.start)} --> {clock(segment.end)}\n{segment.text.strip()}\n"
