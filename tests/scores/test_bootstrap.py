import numpy as np
import pytest

from sre import Detection
from sre.scores.bootstrap import SpeakerBootstrap

GAP = 3.0


def build_trial_list(speakers=50, targets=20, repeats=2):
    models, tests = np.nonzero(1 - np.eye(speakers))
    target_speakers = np.repeat(np.arange(speakers), targets)
    models, tests = (np.r_[target_speakers, np.repeat(side, repeats)] for side in (models, tests))
    return models, tests, models == tests


def simulate_scores(rng, models, tests, is_target):
    """Unit-variance scores, half of whose variance belongs to speakers and pairs of speakers."""
    count = models.max() + 1
    target_effects, model_effects, test_effects = rng.normal(size=(3, count))
    pair_effects = rng.normal(size=(count, count))[models, tests]
    shared = np.where(
        is_target,
        target_effects[models],
        (model_effects[models] + test_effects[tests] + pair_effects) / np.sqrt(3),
    )
    return GAP * is_target + (shared + rng.normal(size=len(models))) / np.sqrt(2)


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_compute_replicates_matches_resampled_trials(rng, decimals):
    models, tests, is_target = trials = build_trial_list(8, 5)
    scores = simulate_scores(rng, *trials).round(decimals)
    bootstrap = SpeakerBootstrap(*trials, resamples=30)
    assert len(bootstrap.draws) == 30
    for draws, replicate in zip(
        bootstrap.draws.astype(int), bootstrap.compute_replicates(scores).T, strict=True
    ):
        copies = np.where(is_target, draws[models], draws[models] * draws[tests])
        detection = Detection.of(np.repeat(scores, copies), np.repeat(is_target, copies))
        assert replicate == pytest.approx([detection.eer(), detection.best().dcf])
