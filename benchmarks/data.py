"""Generated data of the papers' sizes."""

import numpy as np

from sre.models.gmm import Gmm
from sre.models.jfa import SpeakerPosterior, SpeakerPriors
from sre.models.jfa_training import initialise_model
from sre.models.statistics import Statistics

SHAPE = 512, 50
FRAMES = 6000
RANK = 40


def generate_ubm(shape=SHAPE):
    """Return Gaussians that overlap as on speech, where about 60 of 512 are active at a frame."""
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.full(shape[0], 10))
    return Gmm(weights, rng.normal(0, 0.53, shape), rng.uniform(0.5, 0.9, shape))


def generate_frames(gmm, count, rng, offset=0):
    """Return frames (count, F) from `gmm`, with its means shifted by the whitened `offset`."""
    deviations = np.sqrt(gmm.variances).astype(np.float32)
    means = (gmm.means + offset * deviations).astype(np.float32)
    gaussians = rng.choice(len(means), count, p=gmm.weights)
    return means[gaussians] + deviations[gaussians] * rng.standard_normal(
        (count, gmm.shape[1]), "f"
    )


def generate_statistics(
    recording_count, speaker_count, shape=SHAPE, frame_count=FRAMES, concentration=1.0
):
    """Return statistics drawn from the eigenchannel model, and each recording's speaker."""
    rng = np.random.default_rng(1)
    labels = np.sort(np.arange(recording_count) % speaker_count)
    counts = (
        frame_count * rng.dirichlet(np.full(shape[0], concentration), recording_count)
    ).astype("f")
    channels = 0.03 * rng.standard_normal((RANK, shape[0] * shape[1]), "f")
    first = (rng.standard_normal((recording_count, RANK), "f") @ channels).reshape(-1, *shape)
    first += 0.25 * rng.standard_normal((speaker_count, *shape), "f")[labels]
    first *= counts[..., None]
    first += np.sqrt(counts)[..., None] * rng.standard_normal(first.shape, "f")
    return Statistics(counts, first), labels


def generate_kenny_trials(gaussian_count=2048, speaker_count=71):
    """Return Kenny's model, priors of speakers enrolled on 2 minutes, and 32 tests of 30 s."""
    shape = gaussian_count, 26
    model = initialise_model(shape, (RANK, RANK), 1, 0)
    model.d[:] = np.random.default_rng(2).uniform(0.05, 0.4, shape)
    enrolments, _ = generate_statistics(
        speaker_count, speaker_count, shape, 12_000, concentration=0.3
    )
    priors = [
        SpeakerPosterior(model, enrolments[[m]]).closest_prior() for m in range(speaker_count)
    ]
    tests, _ = generate_statistics(32, 32, shape, 3000, concentration=0.3)
    return model, SpeakerPriors.stack(priors), tests
