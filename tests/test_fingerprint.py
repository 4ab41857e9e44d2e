import numpy as np
import pytest
import soxr
from scipy import ndimage

from benchmarks import noises
from benchmarks.backgrounds import add_background
from sre.augmentation.codec import apply_codec
from sre.frontend.fingerprint import compute_fingerprint, has_shared_background
from sre.frontend.vad import VadResult, detect_voice_activity

RATE = noises.RATE
ALL_SPEECH = VadResult(np.ones(1, bool), 0)


def compute_speech_fingerprint(samples, rate):
    return compute_fingerprint(samples, rate, detect_voice_activity(samples, rate))


def detect_shared_background(enrolment, test, rate=RATE):
    enrolment, test = (
        compute_speech_fingerprint(side.astype("f"), rate) for side in (enrolment, test)
    )
    return has_shared_background([enrolment], test)


def test_compute_fingerprint_matches_literal_definition(rng):
    samples = rng.normal(size=RATE).astype("f")
    frames = [samples[start : start + 512] for start in range(0, RATE - 511, 128)]
    log_powers = np.log(np.abs(np.fft.rfft(frames * np.hanning(512))[:, 4:228]) ** 2)
    detail = log_powers - ndimage.uniform_filter1d(log_powers, 3, axis=1)
    expected = detail > ndimage.uniform_filter1d(detail, 5, axis=0)
    bits = np.unpackbits(compute_fingerprint(samples, RATE, ALL_SPEECH).texture, axis=1)
    assert np.mean((bits == expected)[2:-2, 1:-1]) > 0.995


@pytest.mark.parametrize("rate", [8000, RATE])
@pytest.mark.parametrize("kind", ["clicks", "gusts", "melody", "dialling", "ring tone"])
def test_has_shared_background_detects_sound_at_any_offset(kind, rate, librispeech_clips, rng):
    clip = noises.make(kind, 5, rng)
    sides = [
        soxr.resample(add_background(x, clip, 10, rng), RATE, rate) for x in librispeech_clips[:2]
    ]
    assert detect_shared_background(*sides, rate)


def test_has_shared_background_ignores_clean_speech_and_independent_noise(librispeech_clips, rng):
    for speech in librispeech_clips:
        halves = np.array_split(speech, 2)
        assert not detect_shared_background(*halves)
        noisy = [add_background(half, noises.make("hiss", 5, rng), 10, rng) for half in halves]
        assert not detect_shared_background(*noisy)


def test_has_shared_background_ignores_copies_of_the_speech(librispeech_clips):
    for speech in librispeech_clips[:4]:
        assert not detect_shared_background(speech, speech)
        assert not detect_shared_background(speech, apply_codec(speech[30_064:], RATE, "mp3", 32))


def test_has_shared_background_ignores_silence(synthetic_speech):
    assert not detect_shared_background(synthetic_speech, np.zeros(RATE))
    assert not detect_shared_background(np.zeros(RATE), synthetic_speech)


def test_compute_fingerprint_returns_none_for_short_audio(synthetic_speech):
    assert compute_speech_fingerprint(synthetic_speech[:3999], RATE) is None
    assert compute_speech_fingerprint(synthetic_speech[:4000], RATE) is not None


@pytest.mark.parametrize("kind", ["hum", "buzz"])
def test_has_shared_background_ignores_quiet_steady_hum(kind, librispeech_clips, rng):
    for speech in librispeech_clips[:6]:
        hum = noises.make(kind, 10, rng)
        halves = np.array_split(add_background(speech, hum, 25, rng), 2)
        assert not detect_shared_background(*halves)


def test_has_shared_background_ignores_sound_in_long_pause(librispeech_clips, rng):
    pause = np.pad(noises.make("melody", 4, rng), RATE)
    assert not detect_shared_background(*(np.r_[speech, pause] for speech in librispeech_clips[:2]))
