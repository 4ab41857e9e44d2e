import numpy as np
import pytest
from scipy.linalg import subspace_angles

import sre
from sre.api import build_speaker_batches
from sre.models.devices import CPU, DeviceCache
from sre.models.eigenchannels import Eigenchannels, train_channels
from sre.models.runner import Runner
from sre.models.statistics import Speakers
from sre.models.subspace import Subspace, train_subspace
from tests.models import literal


@pytest.fixture
def gmm(rng):
    return literal.make_random_gmm(rng)


@pytest.fixture
def speakers(gmm, rng):
    def simulate_sessions(count):
        speaker_means = rng.normal(gmm.means, 0.4)
        frames = (
            literal.sample_frames(gmm, 80, rng, rng.normal(speaker_means, 0.3))
            for _ in range(count)
        )
        return [literal.compute_raw_statistics(gmm, recording) for recording in frames]

    return [simulate_sessions(count) for count in (3, 1, 4, 2)]


def build_batch(gmm, speakers):
    raw = [session for sessions in speakers for session in sessions]
    return Speakers(literal.whiten_statistics(gmm, raw), [len(sessions) for sessions in speakers])


def test_train_channels_matches_algorithm_1(gmm, speakers, rng):
    start = rng.normal(0, 0.2, (*gmm.shape, 2))
    sigma = np.sqrt(gmm.variances)[..., None]
    batches = [build_batch(gmm, speakers[:1]), build_batch(gmm, speakers[1:])]
    trained = train_channels(batches, Subspace(start), 14, 4)
    expected = literal.run_algorithm_1(gmm, sigma * start, speakers, 4)
    np.testing.assert_allclose(sigma * trained.loadings, expected, atol=1e-9)


def test_speaker_offsets_match_algorithm_2(gmm, speakers, rng):
    u = rng.normal(0, 0.2, (*gmm.shape, 2))
    sigma = np.sqrt(gmm.variances)
    offsets = Eigenchannels(Subspace(u), 14).speaker_offsets(build_batch(gmm, speakers))
    for offset, sessions in zip(offsets, speakers, strict=True):
        *_, dy = literal.estimate_latent_variables(gmm, sigma[..., None] * u, sessions, 0 * sigma)
        np.testing.assert_allclose(sigma * offset, dy, atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_train_channels_and_subspace_objective_is_monotonic(seed, gmm, speakers):
    runner = Runner()
    start = Subspace.from_seed(gmm.shape, 1 + seed, seed, np.float64)
    train_channels([build_batch(gmm, speakers)], start, 14, 15, runner)
    train_subspace([build_batch(gmm, speakers)], start, 15, pooled=seed % 2, runner=runner)
    assert len(runner.objectives) == 2
    for objectives in runner.objectives.values():
        assert np.diff(objectives).min() > -1e-10


def test_train_eigenchannels_recovers_planted_subspace(rng):
    planted = Subspace(rng.normal(0, 0.3, (16, 5, 3)))
    labels = np.arange(600) // 6
    speaker_offsets = rng.normal(0, 14**-0.5, (100, 16, 5))[labels]
    offsets = speaker_offsets + planted.compute_offsets(rng.normal(size=(600, 3)))
    statistics = literal.simulate_speakers(rng, offsets, [6] * 100).statistics
    estimated = sre.train_eigenchannels(statistics, labels, rank=3).channels
    assert np.degrees(subspace_angles(estimated.matrix, planted.matrix)).max() < 5


def test_train_eigenchannels_float32_matches_float64(rng):
    offsets = rng.normal(0, 0.3, (200, 32, 10))
    exact = literal.simulate_speakers(rng, offsets, []).statistics
    labels = np.arange(200) % 20
    single = type(exact)(exact.counts.astype("f"), exact.first.astype("f"))
    estimated = [
        sre.train_eigenchannels(statistics, labels, 5).channels.matrix
        for statistics in (single, exact)
    ]
    literal.assert_near(*estimated)
    assert len(build_speaker_batches(exact, labels)) > 1


def test_train_channels_empty_gaussian_has_zero_loadings(rng):
    speakers = literal.simulate_speakers(rng, rng.normal(size=(12, 4, 2)), [3] * 4)
    speakers.statistics.counts[:, 0] = speakers.statistics.first[:, 0] = 0
    trained = train_channels([speakers], Subspace.from_seed((4, 2), 2, 0), 14, 3).loadings
    assert np.isfinite(trained).all()
    assert not trained[0].any()


@pytest.mark.parametrize(("max_bytes", "read_count"), [(48, 1), (47, 2)])
def test_device_cache_cpu_respects_max_bytes(max_bytes, read_count):
    calls = []
    cache = DeviceCache(CPU, lambda: calls.append(1) or np.zeros(6), max_bytes)
    assert cache.load().tolist() == cache.load().tolist() and len(calls) == read_count
