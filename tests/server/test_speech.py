"""Speech to text through the server, with the real speech model."""

import io
import re
import socket
import wave

import numpy as np
import openai
import pytest

from fireside.errors import OptionError
from fireside.speech import audio
from tests.support.people import House
from tests.support.speech import SENTENCE, SPOKEN, encoded, words


@pytest.fixture(scope="module")
def house(tmp_path_factory, tiny, speech_model):
    with House(tmp_path_factory.mktemp("data"), tiny, "--threads", 1, "--speech-model", speech_model) as house:
        yield house
        assert "Traceback" not in house.output()


@pytest.fixture(scope="module")
def transcribe(house):
    client = openai.OpenAI(base_url=f"{house.url}/v1", api_key=house.ann.make_key()["secret"], max_retries=0)
    return lambda data=SPOKEN, **fields: client.audio.transcriptions.create(model="whisper-1", file=data, **fields)


def silence(seconds):
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(16_000 * seconds))
    return buffer.getvalue()


def test_openais_client_gets_each_format(transcribe):
    verbose = transcribe(response_format="verbose_json")
    assert (words(verbose.text), verbose.language, len(verbose.segments)) == (SENTENCE, "en", 1)
    assert verbose.segments[0].end == pytest.approx(verbose.duration, abs=0.6)
    cue = re.fullmatch(
        r"1\n00:00:00,\d{3} --> 00:00:0\d,\d{3}\n(.+)\n", transcribe(response_format="srt", language="en-GB")
    )
    assert words(cue[1]) == SENTENCE
    assert words(list(transcribe(stream=True, language="en"))[-1].text) == SENTENCE


def test_silence_is_no_words(transcribe):
    assert transcribe(silence(2), language="en").text == ""


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"data": b"Not a recording"}, "is not audio"),
        ({"data": b""}, "Send a recording"),
        ({"language": "English"}, "has no language"),
        ({"response_format": "mp3"}, "response format must be"),
    ],
)
def test_a_bad_request_is_told_why(transcribe, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        transcribe(**fields)


@pytest.mark.parametrize(
    "saved_as",
    [
        ("wav", "pcm_s24le", 44_100, "stereo"),
        ("webm", "libopus"),
        ("mp4", "aac"),
        ("mp3", "libmp3lame", 22_050),
        ("flac", "flac", 96_000),
    ],
    ids=lambda each: each[0],
)
def test_each_kind_of_file_gives_the_same_sound(saved_as):
    expected, read = audio.read_audio(SPOKEN), audio.read_audio(encoded(*saved_as))
    size = 2 * len(expected)
    overlap = np.fft.irfft(np.fft.rfft(read, size) * np.fft.rfft(expected, size).conj()).max()
    assert overlap / np.linalg.norm(read) / np.linalg.norm(expected) > 0.95


def test_a_long_recording_is_refused(monkeypatch):
    monkeypatch.setattr(audio, "MAX_MINUTES", 1)
    assert len(audio.read_audio(silence(59))) == pytest.approx(59 * 16_000, abs=100)
    with pytest.raises(OptionError, match="longer than 1 minutes"):
        audio.read_audio(silence(61))


def test_a_playlist_opens_no_file_or_address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.ogg").write_bytes(SPOKEN)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/a.ogg"
        for playlist in (
            "ffconcat version 1.0\nfile own.ogg\n",
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n",
        ):
            with pytest.raises(OptionError, match="is not audio"):
                audio.read_audio(playlist.encode())
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_managed_account_dictates_and_a_stranger_does_not(house):
    assert words(house.kit.api.post("/dictation?language=en", data=SPOKEN)["text"]) == SENTENCE
    assert house.api.call("POST", "/dictation", data=SPOKEN).status_code == 401
