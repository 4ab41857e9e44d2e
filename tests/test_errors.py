"""The fields and the formatting of errors."""

import pickle
from pathlib import Path

import pytest

from sre.errors import (
    AmbiguousChannelError,
    AmbiguousColumnsError,
    CombinedError,
    InputError,
    InvalidTrialsError,
    TruncatedFileError,
    format_error,
)


@pytest.mark.parametrize(
    "error",
    [
        InputError("cause"),
        InvalidTrialsError("cause", Path("scores"), [3, 5], "a b nan"),
        AmbiguousColumnsError(Path("scores"), "label", ["gt", 4], "remedy"),
        TruncatedFileError("evidence", "a.wav"),
        CombinedError([AmbiguousChannelError(2), "cause"]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_pickle_preserves_type_and_fields(error):
    restored = pickle.loads(pickle.dumps(error))
    assert type(restored) is type(error)
    assert repr(vars(restored)) == repr(vars(error))
    assert str(restored) == str(error)


def test_format_error_uses_channel_option_of_caller():
    channel_error = AmbiguousChannelError(2)
    error = CombinedError([channel_error])
    assert "Source" in str(error)
    assert "--channel A" in format_error(error, "--channel ")
    channel_error.option = "--test-channel "
    assert "--test-channel A" in format_error(error, "--channel ")
