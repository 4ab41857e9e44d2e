"""In-memory encoding and decoding with FFmpeg's codecs."""

import io
from functools import cache
from typing import Any

import numpy as np
import soxr

from sre.frontend.bandwidth import apply_band_pass
from sre.utils.arrays import Array

# FFmpeg's encoder, the container format, and the codec's sample rate.
CODECS = {
    "g711": ("pcm_mulaw", "wav", 8000),
    "g711a": ("pcm_alaw", "wav", 8000),
    "g722": ("g722", "wav", 16_000),
    "g726": ("g726", "wav", 8000),
    "opus": ("libopus", "ogg", 16_000),
    "mp3": ("libmp3lame", "mp3", 16_000),
    "aac": ("aac", "mp4", 16_000),
}
MAX_DELAY = 4096  # samples


def apply_codec(samples: Array, rate: int, name: str, kilobits: int) -> Array:
    """Return `samples` coded at `kilobits` kbit/s, with their rate, length and alignment."""
    codec_rate = CODECS[name][2]
    decoded = _encode_and_decode(soxr.resample(samples, rate, codec_rate), name, kilobits)
    aligned = decoded[_measure_delay(name, kilobits) :]
    return soxr.resample(aligned, codec_rate, rate)[: len(samples)]


@cache
def _measure_delay(name: str, kilobits: int) -> int:
    """The delay differs between FFmpeg releases, and some codecs do not declare it."""
    rate = CODECS[name][2]
    noise = np.random.default_rng(0).normal(0, 0.1, rate).astype("f")
    probe = apply_band_pass(noise, rate, 300, 2000)
    decoded = _encode_and_decode(probe, name, kilobits)
    return int(np.correlate(decoded[: len(probe) + MAX_DELAY], probe).argmax())


def _encode_and_decode(samples: Array, name: str, kilobits: int) -> Array:
    import av  # slow to import

    encoder, container_format, rate = CODECS[name]
    buffer = io.BytesIO()
    padded = np.pad(samples.clip(-1, 1), (0, 2 * MAX_DELAY))
    frame = av.AudioFrame.from_ndarray(padded[None], format="flt", layout="mono")
    frame.sample_rate = rate
    frame.pts = 0
    with av.open(buffer, "w", container_format) as output:
        stream: Any = output.add_stream(encoder, rate, {"b": f"{kilobits}k"}, layout="mono")
        output.mux([*stream.encode(frame), *stream.encode(None)])
    resampler = av.AudioResampler("flt", "mono", rate)
    with av.open(io.BytesIO(buffer.getvalue()), "r", container_format) as container:
        frames = container.decode(audio=0)
        parts = [part for frame in frames for part in resampler.resample(frame)]
    return np.concatenate([part.to_ndarray()[0] for part in parts])
