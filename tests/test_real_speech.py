"""The papers' effects and quality-based rejection, on seven hours of LibriSpeech."""

import shutil
from functools import partial

import numpy as np
import pytest
import soundfile

import sre
from benchmarks import backgrounds, noises, verification
from benchmarks.verification import (
    add_noisy_pause,
    crop_randomly,
    insert_sound,
    resample_through,
    simulate_telephone,
)
from sre.api import open_runner
from sre.io.audio.reader import read_audio

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def corpus_root(shared_data, tmp_path_factory):
    """The corpus as float WAV: the same samples, but Opus is decoded once and not in every run."""
    source = shared_data / "librispeech-mini"
    root = tmp_path_factory.mktemp("librispeech")

    def convert_to_wav(path):
        destination = root / path.relative_to(source).with_suffix(".wav")
        destination.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(destination, *read_audio(sre.Source(path)), subtype="FLOAT")

    shutil.copyfile(source / "SPEAKERS.TXT", root / "SPEAKERS.TXT")
    with open_runner() as runner:
        list(runner.map(convert_to_wav, source.rglob("*.opus")))
    yield root
    shutil.rmtree(root)  # 1.6 GB


@pytest.fixture(scope="module")
def run(corpus_root, tmp_path_factory):
    corpus = {"corpus": "librispeech", "corpus.root": corpus_root}
    return partial(sre.run, corpus | {"ubm.size": 256}, exp=tmp_path_factory.mktemp("exp"))


@pytest.mark.parametrize(
    ("recipe", "system"), [("matrouf2007", "eigenchannel"), ("kenny2004", "jfa")]
)
def test_run_paper_recipe_reduces_min_dcf_by_30_percent(recipe, system, run):
    results = sre.read_results(run(recipe=recipe, norms=["none"]))
    assert set(zip(results["targets"], results["nontargets"], strict=True)) == {
        (263, 7120),
        (374, 7462),
    }
    costs = results.groupby("system")["min_dcf"].mean()
    assert costs[system] <= 0.7 * costs["gmm_ubm"]


def add_looped_clip(clip, speech, rng):
    return backgrounds.add_background(speech[: 10 * noises.RATE], clip, 10, rng)


def test_verifier_wideband_limits_false_acceptances(run, corpus_root, rng, monkeypatch):
    # The limits must hold without the background classifier, which only declines more trials.
    monkeypatch.setattr("sre.inference.recalibration.MIN_BACKGROUND_TARGETS", np.inf)
    settings = {"systems": "cosine", "simulated_channels": 0, "rank": 40, "ubm": {"size": 128}}
    verifier = sre.open(run(recipe="best", augmentation=[], **settings)).trained()
    chapters = list(verification.read_chapters(corpus_root / "test-other"))[:40]
    speakers, audio = zip(*chapters, strict=True)

    def measure_decisions(enrolment, test=None):
        return verification.measure_decisions(
            verifier, np.array(speakers), audio, enrolment, test or enrolment
        )

    clean = measure_decisions(partial(crop_randomly, 30))
    assert clean.targets > 0.7
    assert clean.impostors < 0.02
    hiss = measure_decisions(partial(add_noisy_pause, "hiss", 25))
    assert hiss.declined < 0.15
    assert hiss.impostors <= 0.05
    assert hiss.targets > 0.4
    for transform in (
        partial(add_noisy_pause, "hiss", 10),
        partial(add_noisy_pause, "hum", 15),
        partial(add_noisy_pause, "whine", 15),
        partial(resample_through, 12_000),
        partial(insert_sound, "melody", 10),
    ):
        assert measure_decisions(transform).impostors <= 0.05
    for enrolment in (partial(crop_randomly, 30), simulate_telephone):
        telephone = measure_decisions(enrolment, simulate_telephone)
        assert telephone.targets > 0.6
        assert telephone.impostors <= 0.03
    for kind in ("clicks", "melody"):
        background = partial(add_looped_clip, noises.make(kind, 5, rng))
        assert measure_decisions(background).impostors <= 0.03
    for seconds in (0.2, 1):
        short = measure_decisions(partial(crop_randomly, 30), partial(crop_randomly, seconds))
        assert short.cllr < 1
        assert short.impostors <= 0.05

    times = np.arange(8 * noises.RATE) / noises.RATE
    siren = 0.1 * noises.sum_harmonics(900 + 300 * np.sin(15 * times), [1, 0.3, 0.2])
    for sound in (siren, *(noises.make(kind, 8, rng) for kind in noises.KINDS)):
        decision = verifier.enrol((sound, noises.RATE)).verify((sound, noises.RATE))
        assert (decision.accepted, decision.llr, bool(decision.reason)) == (False, 0, True)
