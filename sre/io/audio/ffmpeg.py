"""Decode compressed audio and the audio tracks of videos with PyAV."""

import io
import re
import struct
from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

import av
import numpy as np
import soundfile

from sre.errors import (
    TruncatedFileError,
    UnreadableFileError,
)
from sre.io.audio.limits import check_audio_limits

FORMATS_WITH_DURATION = ("mov", "flac", "asf", "caf", "au", "wv")
OTHER_FORMATS = ("wav", "w64", "aiff", "ogg", "matroska", "mp3", "aac", "amr", "avi")
FORMATS = FORMATS_WITH_DURATION + OTHER_FORMATS
# No playlist is among the formats, and with no protocol FFmpeg can open nothing by itself.
CONTAINER_OPTIONS = {"format_whitelist": ",".join(FORMATS), "protocol_whitelist": "none"}
DURATION_TOLERANCE_SECONDS = 0.1
MP3_LENGTH = re.compile(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f](.{8})", re.DOTALL)


def transcode(parts: list[bytes]) -> io.BytesIO:
    """Return a WAV of the first audio tracks of `parts`, concatenated at the first one's rate."""
    blocks = []
    rate = length = 0
    frames = chain.from_iterable(map(_decode_frames, parts))
    try:
        for (frame_rate, *_), group in groupby(
            frames, lambda f: (f.rate, f.format.name, f.layout.name)
        ):
            rate = rate or frame_rate
            convert = av.AudioResampler("flt", rate=rate).resample
            for frame in chain.from_iterable(map(convert, chain(group, [None]))):
                blocks.append(frame.to_ndarray().reshape(frame.samples, -1))
                length += frame.samples
                check_audio_limits(length, blocks[-1].shape[1], rate)
    except av.FFmpegError as error:
        raise TruncatedFileError(f"or not audio: {error.strerror}") from error
    if not blocks:
        raise UnreadableFileError("it holds no samples. Replace it, or remove it from the lists.")
    channels = np.arange(max(block.shape[1] for block in blocks))  # a mono part fills them all
    samples = np.concatenate([block[:, channels % block.shape[1]] for block in blocks])
    soundfile.write(wav := io.BytesIO(), samples.clip(-1, 1), rate, "FLOAT", format="RF64")
    wav.seek(0)
    return wav


def _decode_frames(data: bytes) -> Iterator[Any]:
    with av.open(io.BytesIO(data), "r", container_options=CONTAINER_OPTIONS) as file:
        container = file.format.name.partition(",")[0]
        packet_count = 0
        seconds = 0.0
        for packet in file.demux() if file.streams.audio else ():
            if packet.is_corrupt and container in FORMATS_WITH_DURATION:
                raise TruncatedFileError("it ends within a packet")
            if packet.pts is not None:  # of any track, because video may be longer than audio
                end = (packet.pts + (packet.duration or 0)) * packet.time_base
                seconds = max(seconds, float(end))
            try:
                if packet.stream is file.streams.audio[0]:
                    packet_count += 1
                    yield from packet.decode()
            except av.InvalidDataError:  # padding, or tags between concatenated MP3s
                payload = bytes(packet).strip(b"\0")
                if len(payload) > 1 and not payload.startswith((b"TAG", b"APET", b"LYRICS")):
                    raise
        stated_seconds = (file.duration or 0) / av.time_base
    if (
        packet_count
        and container in FORMATS_WITH_DURATION
        and seconds < stated_seconds - DURATION_TOLERANCE_SECONDS
    ):
        raise TruncatedFileError(f"it ends after {seconds:.1f} of {stated_seconds:.1f} s")
    for header in MP3_LENGTH.finditer(data) if container == "mp3" else ():
        frames, size = struct.unpack(">II", header[1])
        if (
            packet_count < frames or len(data) < header.start() - 38 + size
        ):  # its frame starts earlier
            raise TruncatedFileError("it is shorter than its Xing frame states")
