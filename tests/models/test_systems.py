"""Each system, from frames to scores, against the paper's description of it."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.svm import SVC

import sre
from sre.inference.scorer import Scorer
from sre.models.jfa import Jfa
from sre.models.runner import Runner
from sre.systems.base import BackgroundModel, Batch, TrainingData
from sre.systems.channels import ChannelSubspace
from sre.systems.cosine import Cosine
from sre.systems.eigenchannel import Eigenchannel
from sre.systems.gmm_ubm import GmmUbm
from sre.systems.linear import Linear
from sre.systems.svm import Svm
from sre.systems.transforms import MeanSubtraction
from tests.models import literal


class SyntheticTrials:
    def __init__(self, rng, rank=3):
        self.gmm = gmm = literal.make_random_gmm(rng, 24, 4)
        self.sigma = np.sqrt(gmm.variances)
        channels = rng.normal(0, 0.2, (*gmm.shape, rank)).astype("f")
        self.u = self.sigma[..., None] * channels
        self.background = BackgroundModel(gmm, {}).with_record(
            ChannelSubspace(channels, np.array(14))
        )
        frames = [
            literal.sample_frames(gmm, 200, rng, rng.normal(gmm.means, 0.4)) for _ in range(12)
        ]
        self.speakers = [frames[:1], frames[1:3]]
        self.tests = frames[3:6]
        self.cohort = frames[6:]

    def build_batch(self, groups, is_cohort=False):
        frames = [recording for group in groups for recording in group]
        sizes = [len(group) for group in groups]
        return Batch(
            sizes, lambda: iter(frames), lambda: sre.statistics(self.gmm, frames), is_cohort
        )

    def compute_scores(self, system):
        scorer = Scorer(system, self.background)
        tests = self.build_batch([[test] for test in self.tests])
        return scorer.score(scorer.enrol(self.build_batch(self.speakers)), tests)

    def compute_expected(self, score):
        return np.array(
            [[score(speaker, test) for test in self.tests] for speaker in self.speakers]
        )

    def estimate_latent(self, recordings, dy=0, u=None):
        raw = [literal.compute_raw_statistics(self.gmm, frames) for frames in recordings]
        u = self.u if u is None else u
        xs, _, dy = literal.estimate_latent_variables(self.gmm, u, raw, dy + 0 * self.sigma)
        return u @ xs[0], dy

    def compensate(self, frames):
        return (
            frames
            - literal.compute_posteriors(self.gmm, frames) @ self.estimate_latent([frames])[0]
        )

    def build_supervector(self, recordings, means=0):
        dy = self.estimate_latent(recordings)[1]
        return (np.sqrt(self.gmm.weights)[:, None] * (means + dy) / self.sigma).ravel()

    def score_hybrid(self, speaker, test):
        return literal.compute_llr(
            self.gmm, self.gmm.means + self.estimate_latent(speaker)[1], self.compensate(test)
        )

    def score_model(self, speaker, test):
        dy = self.estimate_latent(speaker)[1]
        return literal.compute_llr(
            self.gmm, self.gmm.means + dy + self.estimate_latent([test], dy)[0], test
        )

    def score_feature(self, speaker, test):
        _, dy = self.estimate_latent(map(self.compensate, speaker), u=self.u[..., :0])
        return literal.compute_llr(self.gmm, self.gmm.means + dy, self.compensate(test))


@pytest.fixture
def trials(rng):
    return SyntheticTrials(rng)


@pytest.mark.parametrize("compensation", ["hybrid", "model", "feature"])
def test_eigenchannel_compensation_matches_section_4(trials, compensation):
    actual = trials.compute_scores(Eigenchannel(compensation=compensation, top_gaussians=10))
    literal.assert_near(actual, trials.compute_expected(getattr(trials, f"score_{compensation}")))


@pytest.mark.parametrize("compensation", ["hybrid", "model", "feature"])
def test_eigenchannel_of_rank_0_equals_gmm_ubm(compensation, rng):
    trials = SyntheticTrials(rng, rank=0)
    baseline = trials.compute_scores(GmmUbm(relevance=14, top_gaussians=10))
    literal.assert_near(baseline, trials.compute_expected(trials.score_hybrid))
    actual = trials.compute_scores(Eigenchannel(compensation=compensation, top_gaussians=10))
    np.testing.assert_array_equal(actual, baseline)


def test_linear_matches_formula(trials):
    def score(speaker, test):
        n, sums = literal.compute_raw_statistics(trials.gmm, test)
        centred = sums - n[:, None] * (trials.gmm.means + trials.estimate_latent([test])[0])
        return np.sum(trials.estimate_latent(speaker)[1] * centred / trials.gmm.variances) / len(
            test
        )

    literal.assert_near(trials.compute_scores(Linear()), trials.compute_expected(score))


def test_cosine_matches_formula(trials):
    def score(speaker, test):
        a = trials.build_supervector(speaker)
        b = trials.build_supervector([test])
        return a @ b / np.sqrt((a @ a) * (b @ b))

    literal.assert_near(trials.compute_scores(Cosine()), trials.compute_expected(score))


def test_svm_matches_equation_13_and_excludes_cohort_speaker(trials):
    cohort = trials.build_batch([[frames] for frames in trials.cohort], is_cohort=True)
    data = TrainingData([], Runner(), [cohort], [0, 0, 1, 2, 3, 4])
    [trainer] = Svm().build_back_end_trainers()
    trials.background = trials.background.with_record(trainer.train(trials.background, data))

    def score(speaker, test, negatives=trials.cohort):
        groups = [speaker, *([frames] for frames in negatives), [test]]
        *training, probe = (trials.build_supervector(group, trials.gmm.means) for group in groups)
        svm = SVC(C=1e9, kernel="linear", tol=1e-8).fit(training, np.arange(len(training)) == 0)
        return svm.decision_function([probe])[0]

    literal.assert_near(trials.compute_scores(Svm()), trials.compute_expected(score))
    scorer = Scorer(Svm(), trials.background)
    [actual] = scorer.score(
        scorer.enrol(cohort)[:1], trials.build_batch([[t] for t in trials.tests])
    )
    literal.assert_near(
        actual, [score(trials.cohort[:1], t, trials.cohort[2:]) for t in trials.tests]
    )


def serialise_and_load(background):
    return BackgroundModel.from_arrays(None, background.to_arrays())


def test_background_model_replaces_record_with_plugin_subclass():
    class PluginSubtraction(MeanSubtraction):
        pass

    background = BackgroundModel(None, {}).with_record(MeanSubtraction(np.zeros(2), np.array(True)))
    background = background.with_record(PluginSubtraction(np.ones(2), np.array(True)))
    assert background.get(MeanSubtraction).mean.tolist() == [1, 1]


def test_background_model_separates_fields_of_the_same_name():
    jfa = Jfa(*np.ones((5, 2, 3)))
    subtraction = MeanSubtraction(np.zeros(6), np.array(True))
    background = serialise_and_load(
        BackgroundModel(None, {}).with_record(jfa).with_record(subtraction)
    )
    np.testing.assert_array_equal(background.get(Jfa).mean, jfa.mean, strict=True)
    np.testing.assert_array_equal(background.get(MeanSubtraction).mean, np.zeros(6), strict=True)


def test_background_model_replaces_record_of_the_same_type():
    background = BackgroundModel(None, {})
    for mean in (1, 2):
        background = background.with_record(MeanSubtraction(np.array([mean]), np.array(True)))
    assert serialise_and_load(background).get(MeanSubtraction).mean == 2


def test_background_model_merges_dict_records():
    @dataclass
    class Scaling:
        gain: np.ndarray
        mean: np.ndarray

    background = BackgroundModel(None, {}).with_record({"gain": 2, "layer.weight": 3})
    assert not background.has(Scaling)
    background = background.with_record({"mean": 4}).with_record(MeanSubtraction(5, True))
    background = serialise_and_load(background)
    assert background.parameters == {"gain": 2, "layer.weight": 3, "mean": 4}
    assert background.get(Scaling) == Scaling(2, 4)
