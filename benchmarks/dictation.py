"""How long ten seconds of speech take to become text.

python -m benchmarks.dictation [--speech-model MODEL]

The recording was made with Piper's voice from the public-domain LJ Speech recordings.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from fireside.speech.audio import SAMPLE_RATE, read_audio
from fireside.worker.transcriber import DEFAULT_SPEECH_MODEL
from tests.conftest import SMALL_MODEL
from tests.support.server import Server


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speech-model", default=DEFAULT_SPEECH_MODEL)
    recording = Path(__file__).with_suffix(".webm").read_bytes()
    arguments = "--speech-model", parser.parse_args().speech_model
    with tempfile.TemporaryDirectory() as data, Server(data, SMALL_MODEL, *arguments) as server:

        def timed(audio, **query):
            began = time.monotonic()
            text = server.api.post("/dictation", params=query, data=audio)["text"]
            return time.monotonic() - began, text

        print(f"Loading, which the page begins as the recording does: {timed(b'')[0]:.1f} s")
        for name, query in {"detected": {}, "given": {"language": "en"}}.items():
            seconds, texts = zip(*(timed(recording, **query) for _ in range(5)), strict=True)
            length = len(read_audio(recording)) / SAMPLE_RATE
            print(f"{length:.1f} s, language {name}: {statistics.median(seconds):.2f} s, at most {max(seconds):.2f}")
        print(texts[0])


if __name__ == "__main__":
    main()
