"""What a speech model is asked and answers, as plain data."""

import msgspec


class Transcribe(msgspec.Struct, frozen=True, tag=True):
    model: str
    audio: bytes  # a file. With none, the model is only loaded
    language: str | None = None
    prompt: str | None = None
    temperature: float = 0


class Segment(msgspec.Struct, frozen=True):
    id: int
    seek: int
    start: float
    end: float
    text: str
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float


class Transcript(msgspec.Struct, frozen=True, tag=True):
    language: str = ""
    duration: float = 0
    segments: list[Segment] = []

    @property
    def text(self) -> str:
        return "".join(each.text for each in self.segments).strip()
