"""Voice activity detection and bandwidth detection."""

import numpy as np
import pytest
import soxr
from scipy import ndimage, signal

import sre
from benchmarks import noises
from benchmarks.noises import RATE
from sre.corpora.voice_synthesis import SyntheticVoice
from sre.frontend import vad
from sre.frontend.bandwidth import detect_bandwidth
from sre.frontend.noise_profile import _compute_percentile
from tests.corpora import helpers


def measure_speech_seconds(samples, **changes):
    return len(sre.front_end("wideband", **changes).extract(samples, RATE)) / 100


def scale_noise(noise, speech, decibels):
    return noise * (speech.std() / noise.std() * 10 ** (decibels / 20))


@pytest.mark.parametrize("kind", noises.KINDS)
@pytest.mark.parametrize("detector", ["none", "percentile", "gmm"])
def test_vad_rejects_non_speech(kind, detector, rng):
    for seconds, hiss_db in [(3, -90), (10, -50), (20, -25)]:
        noise = noises.make(kind, seconds, rng)
        noise += scale_noise(noises.make("hiss", seconds, rng), noise, hiss_db)
        assert measure_speech_seconds(noise, detector=detector) == 0


@pytest.mark.parametrize("kind", ["hiss", "rumble", "buzz"])
@pytest.mark.parametrize("decibels", [-10, -25])
def test_vad_rejects_noisy_pauses(kind, decibels, synthetic_speech, rng):
    noisy = scale_noise(noises.make(kind, 20, rng), synthetic_speech, decibels) + np.pad(
        synthetic_speech, (0, 10 * RATE)
    )
    result = vad.detect_voice_activity(noisy, RATE)
    assert not result.is_speech_at(np.arange(10.3, 20, 0.01)).any()
    assert 7 < measure_speech_seconds(noisy) < 10.3


@pytest.mark.parametrize("kind", noises.KINDS)
@pytest.mark.parametrize("detector", ["percentile", "gmm"])
def test_vad_rejects_noise_louder_than_speech(kind, detector, synthetic_speech, rng):
    noisy = np.r_[
        synthetic_speech,
        scale_noise(noises.make(kind, 6, rng), synthetic_speech, 20),
        synthetic_speech,
    ]
    assert vad.detect_voice_activity(noisy, RATE).is_speech_at(np.arange(10, 16, 0.01)).mean() < 0.1
    reference = measure_speech_seconds(np.r_[synthetic_speech, synthetic_speech], detector=detector)
    assert 0.8 * reference < measure_speech_seconds(noisy, detector=detector) < 20.5


def test_vad_accepts_real_speech_and_single_words(librispeech_clips, rng):
    for speech in librispeech_clips:
        energy_only_seconds = measure_speech_seconds(speech, drop_noise=False, range_db=25)
        assert measure_speech_seconds(speech, range_db=25) > 0.9 * energy_only_seconds
        assert (
            measure_speech_seconds(speech + scale_noise(noises.make("hiss", 10, rng), speech, -5))
            > 4
        )
        loudest = np.argmax(ndimage.uniform_filter1d(speech**2, RATE // 2))
        assert measure_speech_seconds(speech[max(loudest - 4000, 0) :][:8000]) > 0.2


def test_vad_snr_tracks_noise_level(librispeech_clips, rng):
    for speech in librispeech_clips:
        hiss = noises.make("hiss", 10, rng)
        noisy = (speech + scale_noise(hiss, speech, decibels) for decibels in (-5, -15))
        worse, better = (vad.detect_voice_activity(samples, RATE).snr_db for samples in noisy)
        assert 4 < better - worse < 10


def test_vad_is_gain_invariant(synthetic_speech):
    loud, quiet = (vad.detect_voice_activity(gain * synthetic_speech, RATE) for gain in (4, 1 / 64))
    np.testing.assert_array_equal(loud.speech_mask, quiet.speech_mask)
    assert loud.snr_db == pytest.approx(quiet.snr_db, abs=0.1)


def test_measure_tonality_and_width_matches_definition(rng):
    spectrum = rng.normal(size=(9, 116, 2)).astype("f").view("F")[..., 0]
    edges, background = vad.BAND_EDGES, rng.random((9, 11), "f")
    noise = 4 * np.repeat(background / np.diff(edges), np.diff(edges), axis=1)
    amplitudes = np.sqrt(np.maximum(np.abs(spectrum[:, 4:]) ** 2 - noise, 0))[2:-2]
    phases = np.angle(spectrum[:, 4:])
    cosines = np.cos(phases[4:] - 2 * phases[2:-2] + phases[:-4])
    tonality, width = vad._measure_tonality_and_width(
        spectrum, np.abs(spectrum) ** 2, edges, background, np.ones(9, bool)
    )
    np.testing.assert_allclose(tonality[2:-2], np.average(cosines, 1, amplitudes), atol=1e-4)
    np.testing.assert_allclose(width[2:-2], amplitudes.sum(1) ** 2 / (amplitudes**2).sum(1), 1e-4)


@pytest.mark.parametrize("count", [1, 5, 200])
def test_remove_short_peaks_matches_morphological_opening(count, rng):
    values = rng.normal(size=(count, 3))
    expected = ndimage.grey_opening(values, (vad._to_frame_count(0.6) | 1, 1), mode="nearest")
    np.testing.assert_array_equal(vad._remove_short_peaks(values, 0.6), expected)


UPSAMPLERS = {
    "filtered": lambda x, _: soxr.resample(x, 8000, RATE),
    "roughly filtered": lambda x, _: signal.resample_poly(x, 2, 1),
    "straight lines": lambda x, _: np.interp(np.arange(2 * len(x)) / 2, np.arange(len(x)), x),
    "repeated samples": lambda x, _: np.repeat(x, 2),
    "hiss added": lambda x, rng: (
        soxr.resample(x, 8000, RATE) + scale_noise(noises.make("hiss", 10, rng), x, -40)
    ),
}


@pytest.mark.parametrize("upsample", UPSAMPLERS.values(), ids=UPSAMPLERS)
def test_detect_bandwidth_upsampled_narrowband(upsample, librispeech_clips, rng):
    for speech in librispeech_clips:
        assert detect_bandwidth(upsample(soxr.resample(speech, RATE, 8000), rng), RATE) == 4000


def test_detect_bandwidth_wideband(librispeech_clips, rng):
    for speech in librispeech_clips:
        noisy = speech + scale_noise(noises.make("hiss", 10, rng), speech, -20)
        assert {
            detect_bandwidth(samples, RATE) for samples in (speech, noisy, speech[RATE : 2 * RATE])
        } == {8000}
        assert detect_bandwidth(soxr.resample(speech, RATE, 44_100), 44_100) == 22_050


def test_vad_accepts_whispers_and_synthetic_voices(rng):
    for index in range(40):
        waveforms = (
            helpers.synthesise_voice(index, "take"),
            SyntheticVoice.from_rng("mf"[index % 2], rng).simulate_session(3, rng),
        )
        assert all(
            vad.detect_voice_activity(samples, 8000).speech_mask.mean() > 0.5
            for samples in waveforms
        )


def test_vad_rejects_babble_in_long_pause(librispeech_clips):
    speech, *others = librispeech_clips
    babble = sum(np.resize(samples / samples.std(), 20 * RATE) for samples in others[:8])
    result = vad.detect_voice_activity(
        np.pad(speech, (0, 10 * RATE)) + scale_noise(babble, speech, -15), RATE
    )
    assert result.is_speech_at(np.arange(12, 20, 0.01)).mean() < 0.1
    assert result.is_speech_at(np.arange(0, 10, 0.01)).mean() > 0.5


@pytest.mark.parametrize("rate", [8000, 11_025])
def test_vad_timing_does_not_drift(rate, synthetic_speech, rng):
    samples = np.r_[
        np.zeros(400 * rate, "f"), soxr.resample(synthetic_speech, RATE, rate), np.zeros(rate, "f")
    ]
    result = vad.detect_voice_activity(samples + rng.normal(0, 1e-5, len(samples)), rate)
    reference = vad.detect_voice_activity(samples[399 * rate :], rate)
    times = np.arange(0, 12, 0.01)
    assert np.mean(result.is_speech_at(399 + times) == reference.is_speech_at(times)) > 0.95


@pytest.mark.parametrize("count", [1, 2, 7, 100])
@pytest.mark.parametrize("percent", [5, 20, 50, 100])
def test_compute_percentile_matches_numpy(count, percent, rng):
    values = rng.normal(size=(count, 3))
    expected = np.percentile(values, percent, axis=0)
    np.testing.assert_allclose(_compute_percentile(values, percent), expected)
