import pytest

from fireside.errors import ModelError
from fireside.speech.messages import Transcribe
from fireside.worker.transcriber import Transcriber


def test_every_request_is_refused_when_the_models_path_is_not_text():
    transcriber = Transcriber("whisper-\udcff")
    for _ in range(2):
        with pytest.raises(ModelError, match="speech model is not valid UTF-8"):
            transcriber.ask(Transcribe(transcriber.model, b"", None, None, 0)).result(timeout=20)
