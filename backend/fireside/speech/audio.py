"""From an audio file's bytes to the samples that Whisper takes."""

import io

import av
import numpy as np
from numpy.typing import NDArray

from fireside.errors import OptionError

SAMPLE_RATE = 16_000
MAX_MINUTES = 60

# FFmpeg also reads playlists, and would fetch the files and addresses that they name.
_OPTIONS = {"format_whitelist": "wav,mp3,ogg,flac,matroska,mov,aac,aiff,caf,amr,mpeg", "protocol_whitelist": "none"}


def read_audio(data: bytes) -> NDArray[np.float32]:
    """Mono. A browser's recording does not state its length, so the limit is checked while decoding."""
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
    parts, count = [np.empty(0, np.float32)], 0
    try:
        with av.open(io.BytesIO(data), "r", container_options=_OPTIONS, metadata_errors="ignore") as file:
            for frame in file.decode(audio=0):
                parts += [each.to_ndarray()[0] for each in resampler.resample(frame)]
                if (count := count + frame.samples) > MAX_MINUTES * 60 * frame.sample_rate:
                    raise OptionError(f"The recording is longer than {MAX_MINUTES} minutes. Send it in parts.")
    except OptionError:
        raise
    except (av.FFmpegError, IndexError, ValueError):
        raise OptionError("The file is damaged, or is not audio. Send WAV, MP3, M4A, Ogg, FLAC or WebM.") from None
    return np.concatenate(parts)
