"""The web process's end of the speech model."""

from fireside.errors import ModelError
from fireside.speech.messages import Transcribe, Transcript
from fireside.worker.on_demand import OnDemand

DEFAULT_SPEECH_MODEL = "openai/whisper-base"
MAX_AUDIO_BYTES = 25 * 2**20


class Transcriber(OnDemand):
    def __init__(self, model: str | None) -> None:
        super().__init__("fireside.worker.speech_host", "speech model", model)

    def transcribe(
        self, audio: bytes, language: str | None = None, prompt: str | None = None, temperature: float = 0
    ) -> Transcript:
        if not self.model:
            raise ModelError("This server has no speech model. Start it without `--speech-model none`.")
        transcript: Transcript = self.ask(Transcribe(self.model, audio, language, prompt, temperature)).result()
        return transcript
