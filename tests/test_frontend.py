import numpy as np
import pytest
import soxr
from scipy.stats import norm, rankdata
from threadpoolctl import threadpool_info, threadpool_limits

import sre
from sre.augmentation.channel import simulate_channel
from sre.corpora.voice_synthesis import SyntheticVoice
from sre.frontend import cepstra
from sre.frontend.base import FrontEnd
from sre.frontend.cepstra import compute_deltas
from sre.frontend.cmvn import warp
from sre.frontend.frame_selection import LOG_POWER_PER_DB, select_speech_frames


@pytest.fixture
def speech(rng):
    return simulate_channel(SyntheticVoice.from_rng("f", rng).synthesise_speech(12, rng), 8000, rng)


def compute_reference_cepstra(frame, options):
    frame = frame.astype(float) - frame.mean(dtype=float)
    window = np.hamming(len(frame))
    frame = window * (frame - 0.97 * np.r_[frame[0], frame[:-1]])
    original = np.abs(np.fft.rfft(frame, 256)) ** 2
    scale = (lambda hz: 2595 * np.log10(1 + hz / 700)) if options.scale == "mel" else np.asarray
    edges = np.linspace(scale(options.low_hz), scale(options.high_hz), 26)
    frequencies = scale(np.arange(129) * 8000 / 256)
    bands = np.log(
        [original @ np.interp(frequencies, edges[j : j + 3], [0, 1, 0]) for j in range(24)]
    )
    orders = np.arange(1, options.cepstra + 1)
    cepstra = [
        np.sqrt(2 / 24) * bands @ np.cos(np.pi * i * (np.arange(24) + 0.5) / 24) for i in orders
    ]
    lifter = 1 + 11 * np.sin(np.pi * orders / 22) if options.lifter else 1
    return np.r_[lifter * np.array(cepstra), np.log(frame @ frame / (window @ window))]


@pytest.mark.parametrize("name", ["lfcc", "mfcc"])
def test_compute_static_features_matches_definition(name, speech):
    options = sre.front_end(name)
    expected = [
        compute_reference_cepstra(speech[t : t + 160], options)
        for t in range(0, len(speech) - 159, 80)
    ]
    np.testing.assert_allclose(options.compute_static_features(speech), expected, atol=2e-3)


def test_extract_lfcc_and_mfcc_match_papers(speech):
    matrouf, kenny = (sre.front_end(name).extract(speech, 8000) for name in ("lfcc", "mfcc"))
    assert (matrouf.shape[1], kenny.shape[1]) == (50, 26)
    np.testing.assert_allclose([matrouf.mean(0), matrouf.std(0) - 1], 0, atol=1e-4)
    np.testing.assert_array_equal(
        kenny[:, :13], sre.front_end("mfcc").compute_static_features(speech)
    )


def test_compute_deltas_matches_least_squares(rng):
    values = rng.normal(size=(9, 1))
    padded = np.r_[[values[0, 0]] * 2, values[:, 0], [values[-1, 0]] * 2]
    expected = [np.polyfit(range(5), padded[t : t + 5], 1)[0] for t in range(9)]
    np.testing.assert_allclose(compute_deltas(values, 2)[:, 0], expected)


@pytest.mark.parametrize("count", [7, 40])
def test_warp_maps_ranks_to_normal_quantiles(count, rng):
    values = rng.integers(9, size=(count, 2)).astype("f")
    size = min(count, 11)
    for t, warped in zip(range(count), warp(values, 11), strict=True):
        start = np.clip(t - size // 2, 0, count - size)
        ranks = rankdata(values[start : start + size], axis=0)[t - start]
        np.testing.assert_allclose(warped, norm.ppf((ranks - 0.5) / size), atol=1e-6)


def test_select_speech_frames_percentile_ignores_loud_noise():
    levels = np.r_[np.full(50, -20), -49, -51, np.full(20, -70), np.full(30, 0)]
    mask = select_speech_frames(levels * LOG_POWER_PER_DB, levels < 0, "percentile", 30)
    assert mask.tolist() == [True] * 51 + [False] * 51


@pytest.mark.parametrize(("weak_count", "expected_count"), [(10, 110), (50, 100)])
def test_select_speech_frames_limits_low_energy_fraction(weak_count, expected_count):
    levels = np.r_[np.full(100, -20), np.full(weak_count, -45)]
    assert (
        select_speech_frames(levels * LOG_POWER_PER_DB, levels > -30, "percentile", 30).sum()
        == expected_count
    )


@pytest.mark.parametrize("ring_tone", [0, 800])
def test_select_speech_frames_gmm_selects_high_energy(ring_tone, rng):
    levels = np.r_[rng.normal(-60, 2, 1000), rng.normal(-38, 3, 400), rng.normal(-20, 3, 600)]
    levels = np.r_[levels, np.zeros(ring_tone)]
    mask = select_speech_frames(levels * LOG_POWER_PER_DB, (levels > -50) & (levels < 0), "gmm", 30)
    assert not mask[:1000].any()
    assert mask[1400:2000].all()
    assert mask[1000:1400].mean() == pytest.approx(0.5, abs=0.1)
    assert not mask[2000:].any()


@pytest.mark.parametrize("rate", [11025, 16000, 44100])
def test_extract_is_independent_of_sample_rate(rate, speech):
    options = sre.front_end(detector="none")
    resampled = options.extract(soxr.resample(speech, 8000, rate), rate)
    expected = options.extract(speech, 8000)
    assert np.abs(resampled[:1000] - expected[:1000]).mean() < 0.05


def test_extract_wideband_rejects_narrowband_audio(speech):
    with pytest.raises(sre.InputError, match="band=telephone"):
        sre.front_end("wideband").extract(speech, 8000)


@pytest.mark.parametrize("detector", ["none", "percentile", "gmm"])
def test_extract_degenerate_audio(detector, speech):
    options = sre.front_end(detector=detector)
    tone = np.sin(np.arange(8000) * np.pi / 4)
    for silent in (np.zeros(8000), np.full(8000, 0.3), speech[:400], speech[:3], tone):
        assert options.extract(silent, 8000).shape == (0, 50)
    for samples in (np.sign(speech), np.r_[np.zeros(80_000), speech]):
        features = options.extract(samples, 8000)
        assert len(features) > 10
        assert np.isfinite(features).all()
    with pytest.raises(sre.InputError, match="NaN"):
        options.extract(np.r_[speech, np.nan, speech], 8000)


def test_extract_does_not_modify_input(synthetic_speech):
    class MutatingFrontEnd(FrontEnd):
        def frames(self, samples):
            samples *= 2
            return samples.reshape(-1, self.shift)

    shared = synthetic_speech.astype("f")
    assert len(MutatingFrontEnd(sample_rate=16_000, high_hz=8000).extract(shared, 16_000))
    np.testing.assert_array_equal(shared, synthetic_speech.astype("f"))


def test_extract_limits_and_restores_blas_threads(speech, monkeypatch):
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    front_end = sre.front_end("mfcc")
    thread_counts = set()
    original = cepstra._compute_power_spectra
    front_end.extract(speech, 8000)
    monkeypatch.setattr(
        cepstra,
        "_compute_power_spectra",
        lambda spectra: thread_counts.update(get_thread_counts()) or original(spectra),
    )
    with threadpool_limits(2):
        front_end.extract(speech, 8000)
        assert (thread_counts, get_thread_counts()) == ({1}, {2})


def test_front_end_equality_depends_on_settings(speech):
    used = sre.front_end("mfcc")
    used.extract(speech, 8000)
    assert used == sre.front_end("mfcc") != sre.front_end("lfcc")
