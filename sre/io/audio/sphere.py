"""NIST SPHERE: its header, and the shorten compression that libsndfile lacks."""

import io
import re
from typing import BinaryIO

from desphere import SphereHeader, transcode

from sre.errors import (
    UnreadableFileError,
)
from sre.io.audio.limits import check_audio_limits

MAX_HEADER_BYTES = 2**20
# Only the fields that describe the samples: a header may also hold comments and any text.
HEADER_FIELD = re.compile(r"^(sample_\w+|channel_count) +-\w+ +([^;\s]+)", re.MULTILINE)


def read_header(stream: BinaryIO) -> SphereHeader | None:
    """Return the validated header, or None if `stream` is not SPHERE."""
    stream.seek(0)
    if not (start := re.match(rb"NIST_1A\s+(\d+)", stream.read(32))):
        return None
    if (size := int(start[1])) > MAX_HEADER_BYTES:
        raise UnreadableFileError(
            f"its header claims {size:,} bytes, over the limit. Copy it again."
        )
    stream.seek(0)
    fields = dict(HEADER_FIELD.findall(stream.read(size).decode("latin-1")))
    header = SphereHeader({"sample_count": "0"} | fields, size)
    if "sample_count" not in fields:  # written to a pipe
        frame_bytes = max(1, header.channel_count * header.sample_n_bytes)
        header.fields["sample_count"] = str((stream.seek(0, io.SEEK_END) - size) // frame_bytes)
    check_audio_limits(header.sample_count, header.channel_count, header.sample_rate)
    return header


def decompress_shorten(stream: BinaryIO, header: SphereHeader) -> BinaryIO:
    """Return a WAV if the payload is shorten, or else `stream`.

    The header is not used for this, because decompression tools may leave it unchanged.
    """
    stream.seek(header.header_size)
    if (magic := stream.read(4)) != b"ajkg":
        return stream
    coding = header.sample_coding.partition(",")[0]
    header.fields["sample_coding"] = f"{coding},embedded-shorten-v2.00"
    transcode(header, magic + stream.read(), wav := io.BytesIO())
    return wav
