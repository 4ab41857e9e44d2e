"""Size limits, which are checked before a file is decoded, and the conversion of read errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from desphere import DesphereError
from soundfile import LibsndfileError

from sre.errors import TruncatedFileError, UnreadableFileError

MAX_HOURS = 24
MAX_CHANNELS = 64
MAX_SAMPLES = 2**31  # over all channels: six hours of 48 kHz stereo
MIN_RATE = 1_000
MAX_RATE = 384_000


@contextmanager
def wrap_read_errors(name: str) -> Iterator[None]:
    """Raise every decoding or I/O error as an UnreadableFileError whose `path` is `name`."""
    try:
        yield
    except UnreadableFileError as error:
        error.path = name
        raise
    except (LibsndfileError, DesphereError) as error:
        raise TruncatedFileError(str(getattr(error, "error_string", error)), name) from error
    except OSError as error:
        raise UnreadableFileError(f"{error.strerror or error}.", name) from error


def check_audio_limits(frame_count: int, channel_count: int, rate: int) -> None:
    """Raise UnreadableFileError if the size, or the `rate` in Hz, exceeds a limit."""
    if not MIN_RATE <= rate <= MAX_RATE:
        claim = f"{rate:,} Hz, and the limits are {MIN_RATE:,} and {MAX_RATE:,}"
    elif channel_count > MAX_CHANNELS:
        claim = f"{channel_count:,} channels, and the limit is {MAX_CHANNELS}"
    elif frame_count > MAX_HOURS * 3600 * rate:
        claim = f"{frame_count / rate / 3600:,.0f} hours, and the limit is {MAX_HOURS}"
    elif frame_count * channel_count > MAX_SAMPLES:
        claim = f"{frame_count * channel_count:,} samples, and the limit is {MAX_SAMPLES:,}"
    else:
        return
    raise UnreadableFileError(
        f"it claims {claim}. Convert or split it, or replace it if it is damaged."
    )
