"""A loaded Whisper model."""

import os

import msgspec
from faster_whisper import WhisperModel

from fireside.cores import usable_cores
from fireside.errors import OptionError
from fireside.progress import OnProgress
from fireside.speech.audio import read_audio
from fireside.speech.converting import converted_model
from fireside.speech.messages import Segment, Transcribe, Transcript

_TEMPERATURES = 0.0, 0.2, 0.4, 0.6, 0.8, 1.0  # the next is tried when the text repeats itself or is unlikely


class Whisper:
    def __init__(self, model: str, on_progress: OnProgress) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime, which finds the pauses, would report to its maker
        self._model = WhisperModel(str(converted_model(model, on_progress)), "cpu", cpu_threads=usable_cores())

    def transcribe(self, request: Transcribe) -> Transcript:
        if not request.audio:
            return Transcript()
        if request.language not in (None, *self._model.supported_languages):
            raise OptionError(
                f"The speech model has no language {request.language!r}. Give a code such as en, or none."
            )
        segments, info = self._model.transcribe(
            read_audio(request.audio),
            language=request.language,
            initial_prompt=request.prompt,
            temperature=request.temperature or _TEMPERATURES,
            vad_filter=True,  # in silence, Whisper makes up words
        )
        return Transcript(
            info.language, info.duration, msgspec.convert(list(segments), list[Segment], from_attributes=True)
        )
