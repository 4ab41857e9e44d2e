"""The choice of a speaker among a gallery's decisions."""

import pytest

from sre.inference.decisions import Decision
from sre.inference.identification import _rank_candidates

OUTCOMES = {"accepted": (True, None), "rejected": (False, None), "declined": (False, "noise")}


@pytest.mark.parametrize(
    ("outcomes", "speaker", "reason"),
    [
        ("accepted declined", "0", None),
        ("rejected accepted", "1", None),
        ("declined rejected accepted", None, "noise"),
        ("declined rejected", None, None),
        ("declined declined", None, "noise"),
    ],
)
def test_rank_candidates_names_no_speaker_below_declined_one(outcomes, speaker, reason):
    decisions = [
        Decision(-index, 0, OUTCOMES[name][0], 0, 10, 10, reason=OUTCOMES[name][1])
        for index, name in enumerate(outcomes.split())
    ]
    result = _rank_candidates("test", list(map(str, range(len(decisions)))), decisions, top=1)
    assert (result.speaker, result.reason) == (speaker, reason)
