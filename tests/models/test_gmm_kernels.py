"""The CPU and torch kernels against the NumPy reference, and that against the equations."""

import numpy as np
import pytest

from sre.models.devices import Device
from sre.models.gmm_kernels import ReferenceGmmKernels
from sre.models.torch_gmm import create_gmm
from tests.models import literal, strict_torch
from tests.models.literal import assert_near, sample_frames

torch = strict_torch.torch


@pytest.fixture
def reference(rng):
    return literal.make_random_gmm(rng, 24, 5).with_kernels(ReferenceGmmKernels)


@pytest.fixture(params=["cpu", pytest.param("torch-cpu", marks=pytest.mark.slow)])
def gmm(request, reference, monkeypatch):
    device = Device(request.param)
    if device.uses_torch:
        request.getfixturevalue("torch")
        # Small blocks make every loop over blocks run several times.
        monkeypatch.setattr("sre.models.torch_gmm.get_block_size", lambda _: 4000)
    return create_gmm(device, reference.to_arrays())


def test_reference_kernels_match_equations(reference, rng):
    frames = sample_frames(reference, 200, rng)
    offsets = rng.normal(0, 0.3, (2, *reference.shape))
    shifts = offsets * np.sqrt(reference.variances)
    raw = literal.compute_raw_statistics(reference, frames)
    expected = literal.whiten_statistics(reference, [raw])
    assert_near(reference.statistics(frames).first, expected.first, 1e-5)
    llrs = [literal.compute_llr(reference, reference.means + shift, frames) for shift in shifts]
    np.testing.assert_allclose(reference.log_likelihood_ratios(frames, offsets), llrs)
    compensated = frames - literal.compute_posteriors(reference, frames) @ shifts[0]
    np.testing.assert_allclose(reference.compensate(frames, offsets[0]), compensated)


@pytest.mark.parametrize("lengths", [[1], [700, 0, 3, 64, 1500], [20_000]], ids=str)
def test_accumulate_batch_statistics_matches_reference(lengths, gmm, reference, rng):
    recordings = [sample_frames(gmm, length, rng) for length in lengths]
    expected, expected_likelihoods = reference.accumulate_batch_statistics(recordings)
    actual, actual_likelihoods = gmm.accumulate_batch_statistics(recordings)
    assert_near(actual.counts, expected.counts)
    assert_near(actual.first, expected.first)
    np.testing.assert_allclose(actual_likelihoods, expected_likelihoods, rtol=1e-5)


@pytest.mark.parametrize("frame_count", [1, 50, 900, 9000])
def test_compensate_and_accumulate_moments_match_reference(frame_count, gmm, reference, rng):
    frames = sample_frames(gmm, frame_count, rng)
    offset = rng.normal(0, 0.3, gmm.shape)
    assert_near(gmm.compensate(frames, offset), reference.compensate(frames, offset))
    assert_near(gmm.accumulate_moments(frames).second, reference.accumulate_moments(frames).second)


@pytest.mark.parametrize(("frame_count", "top"), [(1, 10), (900, 1), (9000, 10), (50, 99)])
def test_log_likelihood_ratios_match_reference(frame_count, top, gmm, reference, rng):
    frames = sample_frames(gmm, frame_count, rng)
    offsets = rng.normal(0, 0.3, (6, *gmm.shape))
    rows = np.array([4, 0, 3])
    expected = reference.log_likelihood_ratios(frames, offsets, top, rows)
    assert_near(gmm.log_likelihood_ratios(frames, offsets, top, rows), expected)
    assert gmm.log_likelihood_ratios(frames, offsets, top, rows[:0]).shape == (0,)


def test_llr_scorer_batches_and_splits_recordings(gmm, reference, rng, monkeypatch):
    recordings = [sample_frames(gmm, length, rng) for length in (40, 1, 200, 1200, 7)]
    offsets = rng.normal(0, 0.3, (3, *gmm.shape))
    expected = np.stack([reference.log_likelihood_ratios(x, offsets) for x in recordings])
    monkeypatch.setattr("sre.models.gmm.MAX_SCORED_FRAMES", 500)
    assert_near(gmm.build_llr_scorer(offsets)(iter(recordings)), expected)
