"""The tasks. Each yields (name, seconds, result): this project's first, then each peer's."""

import sys
from functools import cached_property, partial
from typing import Any

import numpy as np
import soundfile

import sre
from benchmarks import data, runs, vectors
from benchmarks.environments import install
from benchmarks.peers import foreign, with_numpy
from benchmarks.peers.with_kaldi import Kaldi, drop_misscored_frames
from benchmarks.timing import measure_best_time
from sre.api import build_speaker_batches, open_runner
from sre.cache.npy import read_array, save_array
from sre.corpora.voice_synthesis import RATE, SyntheticVoice
from sre.io.audio.reader import read_audio
from sre.models import ubm
from sre.models.eigenchannels import Eigenchannels, compute_linear_scores, train_channels
from sre.models.gmm import Moments
from sre.models.jfa_scoring import likelihood_ratios
from sre.models.jfa_training import initialise_model, train_jointly
from sre.models.subspace import Subspace
from sre.utils.arrays import iter_slices, sum_all

TASKS = ["features", "ubm", "stats", "subspace", "jfa", "llr", "linear", "metrics", "exact_ratio"]
TASKS += ["plda", "plda_run"]


class Tasks:
    """A task reads its input from files wherever Kaldi does."""

    def __init__(self, peers, scratch):
        self.peers, self.scratch = peers, scratch
        self.gmm = data.generate_ubm()
        self.rng = np.random.default_rng(2)

    def _time_sre(self, function):
        with open_runner() as runner:
            function(runner)  # compiles the kernels, or loads them
            return "sre", *measure_best_time(partial(function, runner))

    def _time_python_peer(self, peer, task, **arrays):
        module = {"bob": "with_bob", "scikit-learn": "with_sklearn", "PyTorch": "with_torch"}[peer]
        return peer, *foreign.call(install(peer, self.peers), module, task, self.scratch, **arrays)

    @cached_property
    def kaldi(self):
        return Kaldi(install("kaldi", self.peers), self.scratch)

    @cached_property
    def recordings(self):
        return np.stack([data.generate_frames(self.gmm, data.FRAMES, self.rng) for _ in range(96)])

    def _save_recordings(self, name, recordings):
        paths = [self.scratch / f"{name}{number}.npy" for number in range(len(recordings))]
        for path, frames in zip(paths, recordings, strict=True):
            save_array(path, frames)
        return paths

    @cached_property
    def training(self):
        return data.generate_statistics(2938, 124)

    def benchmark_features(self):
        """MFCC of 5 hours at 8 kHz, from WAV files to feature files."""
        options: Any = sre.front_end("mfcc")
        paths = [self.scratch / f"{n}.wav" for n in range(120)]
        speech = SyntheticVoice.from_rng("m", self.rng).synthesise_speech(150, self.rng).clip(-1, 1)
        for path in paths:
            soundfile.write(path, speech + self.rng.normal(0, 1e-3, len(speech)), RATE)

        def extract(path):
            cepstra = options.compute_static_features(read_audio(sre.Source((str(path),)))[0])
            save_array(path.with_suffix(".npy"), cepstra)
            return cepstra[:, :-1]

        yield self._time_sre(lambda runner: list(runner.map(extract, paths))[0])  # noqa: RUF015
        yield "Kaldi", *self.kaldi.time_features(paths, options)

    def benchmark_ubm(self):
        """One EM pass over 576,000 frames."""
        paths = self._save_recordings("frames", self.recordings)

        def run_em_pass(runner):
            moments = sum_all(
                runner.map(lambda path: self.gmm.accumulate_moments(read_array(path)), paths)
            )
            return ubm.run_m_step(self.gmm, moments, np.zeros(1)).means

        yield self._time_sre(run_em_pass)
        seconds, sums = self.kaldi.time_moments(self.gmm, self.recordings, "mvw")
        yield "Kaldi", seconds, sums[:, 1:] / sums[:, :1]
        yield self._time_python_peer(
            "scikit-learn", "ubm", recordings=self.recordings, **self.gmm.to_arrays()
        )
        yield self._time_python_peer(
            "PyTorch", "ubm", recordings=self.recordings, **self.gmm.to_arrays()
        )

    def benchmark_stats(self):
        """Statistics of 96 recordings of 6,000 frames."""
        gmm = self.gmm
        paths = self._save_recordings("frames", self.recordings)

        def compute_raw_sums(path):
            [counts], [first] = vars(gmm.statistics(read_array(path))).values()
            return np.column_stack(
                [counts, first * np.sqrt(gmm.variances) + counts[:, None] * gmm.means]
            )

        # Kaldi gives only the total of [n, X] over recordings, so that is what is compared.
        name, seconds, _ = self._time_sre(
            lambda runner: list(runner.map(lambda path: gmm.statistics(read_array(path)), paths))
        )
        yield name, seconds, sum_all(map(compute_raw_sums, paths))
        yield "Kaldi", *self.kaldi.time_moments(gmm, self.recordings, "mw")
        for peer in ("scikit-learn", "PyTorch"):
            yield self._time_python_peer(
                peer, "stats", recordings=self.recordings, **gmm.to_arrays()
            )

    def benchmark_subspace(self):
        """One iteration of U on 2,938 recordings of 124 speakers."""
        statistics, speakers = self.training
        start = Subspace.from_seed(data.SHAPE, data.RANK, 0).loadings

        # bob resets y, so only first iterations agree.
        batches = build_speaker_batches(statistics, speakers)
        yield self._time_sre(
            lambda run: train_channels(batches, Subspace(start), 14, 1, run).loadings
        )
        yield self._time_python_peer(
            "bob", "subspace", **vars(statistics), speakers=speakers, start=start
        )

    def benchmark_jfa(self):
        """One joint iteration with 40 + 40 factors, against bob's pass over V, U and D."""
        statistics, speakers = self.training
        batches = build_speaker_batches(statistics, speakers)
        counts = statistics.counts.sum(axis=0)
        moments = Moments(counts, statistics.first.sum(axis=0), np.outer(counts, [1.1] * 50), 0)
        start = initialise_model(data.SHAPE, (data.RANK, data.RANK), 14**-0.5, 0)
        name, seconds, _ = self._time_sre(
            lambda runner: train_jointly(batches, moments, start, 1, runner=runner)
        )
        yield name, seconds, None
        yield self._time_python_peer(
            "bob", "jfa", **vars(statistics), speakers=speakers, rank=data.RANK
        )

    def benchmark_llr(self):
        """Top-10 scoring of 96 tests against 10 models each."""
        offsets = self.rng.normal(0, 0.2, (10, *data.SHAPE)).astype("f")
        test_frames = (
            data.generate_frames(self.gmm, data.FRAMES, self.rng, offsets[n % 10])
            for n in range(96)
        )
        recordings = [drop_misscored_frames(self.gmm, frames) for frames in test_frames]
        paths = self._save_recordings("test", recordings)

        def score(path):
            return self.gmm.log_likelihood_ratios(read_array(path), offsets)

        yield self._time_sre(lambda runner: np.stack(list(runner.map(score, paths))))
        yield "Kaldi", *self.kaldi.time_llr(self.gmm, recordings, offsets)

    def benchmark_linear(self):
        """274 models by 1,000 tests, given the tests' channel offsets."""
        statistics, _ = self.training
        tests = statistics[:1000]
        models = statistics[-274:].estimate_map_offsets(14)
        offsets = Eigenchannels(Subspace.from_seed(data.SHAPE, data.RANK, 0), 14).channel_offsets(
            tests
        )

        def score(span):
            return compute_linear_scores(models, tests[span], offsets[span])

        yield self._time_sre(
            lambda runner: np.hstack(list(runner.map(score, list(iter_slices(1000, 128)))))
        )
        yield self._time_python_peer(
            "bob", "linear", **vars(tests), models=models, channel_offsets=offsets
        )

    def benchmark_metrics(self):
        """EER and minDCF of 10 million scores, a tenth of them targets."""
        is_target = self.rng.random(10_000_000) < 0.1
        scores = self.rng.standard_normal(len(is_target)) + 3 * is_target

        def compute_metrics(_):
            detection = sre.Detection.of(scores, is_target)
            return np.array([detection.eer(), detection.best().dcf])

        yield self._time_sre(compute_metrics)
        for peer in ("bob", "scikit-learn"):
            yield self._time_python_peer(peer, "metrics", scores=scores, is_target=is_target)

    def benchmark_exact_ratio(self):
        """Kenny's ratio at 2,048 × 26: 32 tests of 30 s, against 11 models and a cohort of 60."""
        model, priors, tests = data.generate_kenny_trials()

        def score(batch):
            rows, columns = np.nonzero(np.ones((71, len(batch))))
            return likelihood_ratios(model, priors, batch, (rows, columns)).reshape(71, -1)

        yield self._time_sre(
            lambda runner: np.hstack(list(runner.map(score, [tests[:16], tests[16:]])))
        )
        yield "NumPy", *with_numpy.time_exact_ratio(model, priors, tests)
        arrays = {"u": model.u, "v": model.v, "d": model.d, **vars(priors), **vars(tests)}
        yield self._time_python_peer("PyTorch", "kenny", **arrays)

    @cached_property
    def vector_job(self):
        """The command that runs PLDA on generated files, and Kaldi's time for the same."""
        return runs.prepare_embedding_command(self.scratch, sessions=20), self.kaldi.time_plda()

    def benchmark_plda(self):
        """Training on 5,994 speakers × 20 vectors, then 577,000 trials among 145,000 vectors.

        Kaldi trains by EM, and we by moments.
        """
        _, seconds = self.vector_job
        yield self._time_sre(partial(vectors.run_plda, self.scratch))
        if (correlation := vectors.compute_kaldi_correlation(self.scratch)) < 0.99:
            sys.exit(f"The PLDA scores' correlation with Kaldi's is only {correlation:.3f}.")
        yield "Kaldi", seconds, None

    def benchmark_plda_run(self):
        """The same as a whole `sre run` to stage 6, with its validation and stage cache."""
        command, seconds = self.vector_job
        command = *command, "norms=none", "system.vectors.scoring=plda", "--stop-stage=6", "--force"
        yield "sre", measure_best_time(partial(runs.time_command, "plda", *command))[0], None
        yield "Kaldi", seconds, None
