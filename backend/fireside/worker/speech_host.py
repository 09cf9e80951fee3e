"""The child process that holds the speech model."""

import sys

from fireside.progress import OnProgress
from fireside.worker import on_demand


def _load(model: str, on_progress: OnProgress) -> on_demand.Answerer:
    # CTranslate2 imports these for its converters, which takes seconds and brings a second OpenMP runtime.
    sys.modules.update(dict.fromkeys(["torch", "transformers"]))  # type: ignore[arg-type]
    from fireside.speech.whisper import Whisper

    return Whisper(model, on_progress).transcribe


if __name__ == "__main__":
    on_demand.serve(_load)
