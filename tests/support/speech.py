"""A spoken sentence, made with Piper's voice from the public-domain LJ Speech recordings."""

import io
import re
from pathlib import Path

import av

SPOKEN = Path(__file__).with_name("sentence.ogg").read_bytes()
SENTENCE = "please tell me a story about a fox who lives in the forest"


def words(text):
    return " ".join(re.findall(r"\w+", text.lower()))


def encoded(container, codec, rate=48_000, layout="mono"):
    """The sentence as another program would save it."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", container) as file:
        stream = file.add_stream(codec, rate=rate, layout=layout)
        for frame in av.open(io.BytesIO(SPOKEN)).decode(audio=0):
            frame.pts = None
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return buffer.getvalue()
