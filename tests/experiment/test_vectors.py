"""Systems on precomputed embeddings and on an ONNX network."""

import kaldiio
import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import sre
from sre.cli import main
from sre.io.embeddings import read_embeddings
from sre.io.kaldi_archive import write_archive
from sre.pipeline import plan
from sre.utils.arrays import normalise_length
from tests.corpora.helpers import write_lines
from tests.experiment.conftest import assert_same_scores, read_experiment_scores
from tests.networks import write_onnx_model

DIMENSION = 12
WITHIN_SPEAKER_STD = np.geomspace(3, 0.4, DIMENSION)


class EmbeddingCorpus:
    """Kaldi directories that hold only utt2spk, and the vectors of a two-covariance model."""

    def __init__(self, directory, rng):
        self.directory = directory
        self.vectors = {}
        for part, count in {"train": 400, "test": 40, "adapt": 100}.items():
            samples = (
                2
                + rng.normal(size=(count, 1, DIMENSION))
                + rng.normal(0, WITHIN_SPEAKER_STD, (count, 4, DIMENSION))
            )
            embeddings = {f"{part}{s:03d}-{n}": samples[s, n] for s, n in np.ndindex(count, 4)}
            self.vectors |= embeddings
            write_lines(
                directory / part / "utt2spk", *(f"{name} {name[:-2]}" for name in embeddings)
            )
        write_lines(
            directory / "enrol/utt2spk",
            *(f"test{s:03d}-{n} test{s:03d}" for s, n in np.ndindex(40, 2)),
        )
        labels = "nontarget", "target"
        pairs = np.ndindex(40, 40, 2)
        write_lines(
            directory / "trials",
            *(f"test{m:03d} test{t:03d}-{2 + n} {labels[m == t]}" for m, t, n in pairs),
        )

    def run(self, *parts, **settings):
        write_archive(self.directory / "all.ark", self.vectors.items())
        corpus = {part: self.directory / part for part in ("enrol", "test", "trials", *parts)}
        options = {f"system.vectors.{k}": v for k, v in settings.pop("options", {}).items()}
        fixed = {
            "corpus": "kaldi",
            "systems": "vectors",
            "exp": self.directory / "exp",
            "resamples": 100,
        }
        fixed["norms"] = "none"
        if "vectors" in settings.get("systems", "vectors"):
            fixed["system.vectors.source"] = self.directory / "all.scp"
        return sre.run(fixed | {f"corpus.{k}": v for k, v in corpus.items()} | options | settings)

    def get_embeddings(self, row):
        return np.stack([self.vectors[f"{row.model}-{n}"] for n in (0, 1)]), self.vectors[row.test]


@pytest.fixture
def study(tmp_path, rng, runner):
    return EmbeddingCorpus(tmp_path / "study", rng)


def read_eer(directory):
    return sre.read_results(directory)["eer"][0]


def test_cosine_needs_only_utt2spk(study):
    directory = study.run(norms=["none", "z"])
    assert "no cohort" in (directory / "results.md").read_text()
    scores = sre.open(directory).scores()
    trials = map(study.get_embeddings, scores.itertuples())
    expected = [
        normalise_length(normalise_length(enrolment).sum(axis=0)) @ normalise_length(test)
        for enrolment, test in trials
    ]
    np.testing.assert_allclose(scores["score"], expected, atol=1e-5)
    np.testing.assert_allclose(
        sre.open(directory).vectors("test003-2"), study.vectors["test003-2"], 1e-6
    )
    with pytest.raises(sre.InputError, match=r"corpus\.train"):
        study.run(options={"scoring": "plda"})
    with pytest.raises(sre.InputError, match="cannot verify audio"):
        sre.export(directory, directory / "model")
    with pytest.raises(sre.InputError, match="cannot reach it"):
        study.run(condition={"seconds": 3})


def test_cohort_is_required_only_by_system_norms(study):
    with pytest.raises(sre.InputError, match=r"corpus\.train"):
        study.run(norms=["none", "z"], options={"norms": ["z"]})
    study.vectors = {name: vector for name, vector in study.vectors.items() if "train" not in name}
    directory = study.run("train", norms=["none", "z"], options={"norms": ["none"]})
    assert sre.read_results(directory)["norm"].tolist() == ["none"]
    assert "no cohort" not in (directory / "results.md").read_text()


def test_plda_matches_dense_gaussian_ratio(study):
    options = {"scoring": "plda", "length_norm": False, "shrinkage": 1e-9}
    scores = sre.open(study.run("train", options=options)).scores()[::40]
    training = np.reshape(
        [v for k, v in study.vectors.items() if "train" in k], (400, 4, DIMENSION)
    )
    means = training.mean(axis=1)
    within = np.cov((training - means[:, None]).reshape(-1, DIMENSION).T, ddof=400)
    between = np.cov(means.T) - within / 4

    def compute_log_likelihood(*vectors):
        count = len(vectors)
        covariance = np.kron(np.ones((count, count)), between) + np.kron(np.eye(count), within)
        return multivariate_normal.logpdf(np.ravel(vectors - means.mean(axis=0)), cov=covariance)

    trials = map(study.get_embeddings, scores.itertuples())
    expected = [
        compute_log_likelihood(*enrolment, test)
        - compute_log_likelihood(*enrolment)
        - compute_log_likelihood(test)
        for enrolment, test in trials
    ]
    np.testing.assert_allclose(scores["score"], expected, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"nap_rank": 4},
        {"wccn": True},
        {"lda_rank": 9},
        {"scoring": "plda"},
        {"scoring": "svm", "wccn": True},
    ],
    ids=str,
)
def test_back_end_removes_session_variability(study, options):
    assert read_eer(study.run("train", options=options)) < 0.7 * read_eer(study.run("train"))


def test_lda_uses_only_directions_retained_by_nap(study):
    directory = study.run("train", options={"nap_rank": 6, "lda_rank": 5, "scoring": "plda"})
    [nap], [axes] = (
        map(np.load, (study.directory / "exp").glob(f"store/subspace/*/{name}.npy"))
        for name in ("NapProjection.nap", "LdaTransform.axes")
    )
    assert np.abs(nap.T @ axes).max() < 1e-4 * np.abs(axes).max()
    assert read_eer(directory) < 0.7 * read_eer(study.run("train"))
    with pytest.raises(sre.InputError, match="only 6 dimensions"):
        study.run("train", options={"nap_rank": 6, "lda_rank": 7})


def test_adaptation_is_reported_or_rejected(study):
    def run_and_read_report(*parts, **settings):
        return (study.run(*parts, **settings) / "results.md").read_text()

    assert "adapted to 400 unlabelled" in run_and_read_report("adapt")
    with pytest.raises(sre.InputError, match=r"corpus\.adapt"):
        run_and_read_report("adapt", options={"adapt": None})
    with pytest.raises(sre.InputError, match="simulated_channels"):
        run_and_read_report("train", options={"wccn": True}, simulated_channels=1)
    with pytest.raises(sre.InputError, match="0 recordings of speakers who are not evaluated"):
        study.run(**{"corpus.adapt": study.directory / "test"})


def test_read_embeddings_rejects_ambiguous_ids(tmp_path):
    np.savez(path := tmp_path / "v.npz", a=np.ones(3), b=np.zeros(3))
    assert read_embeddings([path], ["train:a", "b"], "key").sum() == 3
    assert read_embeddings([path], ["train2:a", "b"], "key").sum() == 3
    for ids in (["train:a", "a"], ["enrol:a", "b"], ["train:a", "adapt:a"]):
        with pytest.raises(sre.InputError, match=f"no vector: {ids[0]}"):
            read_embeddings([path], ids, "key")


def test_plda_improves_with_few_training_speakers(study):
    few = read_eer(study.run("train", options={"scoring": "plda"}, training_share=0.015))
    assert few < read_eer(study.run("train"))


@pytest.mark.parametrize("scoring", ["cosine", "plda"])
def test_adaptation_reduces_domain_mismatch(study, scoring, rng):
    for name in [name for name in study.vectors if "train" not in name]:
        study.vectors[name] = study.vectors[name] + np.eye(DIMENSION)[-1] * rng.normal(15, 4)
    options = {"scoring": scoring, "wccn": True}
    assert read_eer(study.run("train", "adapt", options=options)) < 0.7 * read_eer(
        study.run("train", options=options)
    )


def test_streamed_norms_equal_cached_norms(study, monkeypatch):
    study.vectors["test001-2"] = study.vectors["train000-0"] = np.zeros(DIMENSION)  # no speech
    settings = {"norms": ["z", "t", "zt", "s", "as"], "cohort.size": 300}
    stored = read_experiment_scores(study.run("train", **settings))
    monkeypatch.setattr(plan, "MAX_CACHED_SCORES", 0)
    monkeypatch.setattr("sre.pipeline.stages.score.MAX_STREAMED_SCORES", 2000)
    monkeypatch.setattr("sre.pipeline.stages.score.BATCH_SIZE", 2)
    assert_same_scores(
        read_experiment_scores(study.run("train", **settings, exp=study.directory / "other")),
        stored,
    )
    assert (
        len(list((study.directory / "other/store/score").iterdir())) == 2
    )  # the trials; the cohort


@pytest.mark.parametrize("scoring", ["cosine", "plda"])
def test_symmetric_norm_reuses_test_statistics(study, scoring, monkeypatch):
    labels = ("nontarget", "target")
    pairs = np.ndindex(9, 9, 2, 2)
    lines = (f"test00{m}-{i} test00{t}-{j + 1} {labels[m == t]}" for m, t, i, j in pairs)
    write_lines(study.directory / "trials", *lines)
    settings = {"norms": ["s", "as"], "options": {"scoring": scoring}}
    study.vectors["test001-1"] = np.zeros(DIMENSION)
    shared = read_experiment_scores(study.run("train", **settings))
    monkeypatch.setattr("sre.pipeline.stages.normalise.SYMMETRIC_NORMS", ())
    assert_same_scores(
        shared, read_experiment_scores(study.run("train", **settings, exp=study.directory / "o"))
    )


def test_duplicate_embeddings_are_detected(study):
    study.vectors["test000-2"] = study.vectors["test000-0"]
    study.vectors["train007-1"] = study.vectors["test005-3"]
    log = (study.run("train", options={"centre": True}) / "run.log").read_text()
    assert "Dropped 1 trials that test a model on audio that enrols it" in log
    assert "Dropped 4 recordings of evaluation speakers, from the subspace list" in log


def test_invalid_embeddings_give_one_error(study):
    del study.vectors["test001-2"]
    study.vectors |= {"test002-2": np.ones(5), "test003-0": np.full(DIMENSION, np.nan)}
    with pytest.raises(sre.InputError) as error:
        study.run()
    for part in ("all.scp", "no vector: test001-2", "usual 12: test002-2", "infinity: test003-0"):
        assert part in str(error.value)


def test_read_embeddings_supports_every_format(tmp_path, rng):
    ids = ["b", "é/1.wav", "007"]
    matrix = rng.standard_normal((3, 5), np.float32)
    vectors = dict(zip(ids, matrix, strict=True))
    kaldiio.save_ark(str(tmp_path / "a.ark"), vectors, str(tmp_path / "a.scp"))
    kaldiio.save_ark(str(tmp_path / "b.ark"), vectors, str(tmp_path / "b.scp"), text=True)
    kaldiio.save_ark(
        str(tmp_path / "c.ark"), {k: v[None].astype(float) for k, v in vectors.items()}
    )
    np.savez(tmp_path / "d.npz", **vectors)
    np.savez_compressed(tmp_path / "e.npz", embeddings=matrix.astype(float), keys=ids)
    (tmp_path / "F.SCP").write_bytes((tmp_path / "a.scp").read_bytes().replace(b"\n", b"\r\n\r\n"))
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read_embeddings([path], ids[::-1], "key"), matrix[::-1], 1e-6)

    np.savez(tmp_path / "other.npz", b=matrix[1])
    np.savez(tmp_path / "pickled.npz", ids=np.array(ids, object), vectors=matrix)
    kaldiio.save_ark(str(tmp_path / "features.ark"), {"b": matrix})
    (tmp_path / "cut.ark").write_bytes((tmp_path / "a.ark").read_bytes()[:-3])
    write_lines(tmp_path / "command.scp", "b copy-vector ark:a.ark ark:- |")
    causes = {"other.npz": "given twice", "pickled.npz": "np.savez", "features.ark": "not features"}
    causes |= {"cut.ark": "no whole vector for 007", "command.scp": "copy-vector"}
    for name, cause in causes.items():
        with pytest.raises(sre.InputError, match=cause):
            read_embeddings([tmp_path / "a.scp", tmp_path / name], ids, "key")


def test_external_scores_need_no_audio(study, rng):
    trials = pd.read_csv(study.directory / "trials", sep=" ", header=None)
    trials[2] = rng.normal(3 * (trials[2] == "target"))
    trials.to_csv(study.directory / "scores", sep=" ", header=False, index=False)
    directory = study.run(
        systems="external", **{"system.external.scores": study.directory / "scores"}
    )
    assert read_eer(directory) < 0.15


@pytest.fixture
def network(tmp_path):
    return f"system.network.model={write_onnx_model(tmp_path / 'tiny.onnx')}"


def test_network_sweep_extracts_once_and_dump_is_reusable(runner, network, tmp_path):
    runner.run("-m", "systems=network", network, "system.network.nap_rank=0,2,5")
    assert len(runner.read_shard_locations("features")) == 96
    assert not list(runner.exp.glob("store/ubm/*"))
    directory = runner.run("systems=network", network, "system.network.nap_rank=5", "name=y")
    assert sre.read_results(directory)["rank"][0] == 5
    assert (
        main(["store", str(runner.exp), "--clean"]) == 0
    )  # this must retain the network's weights
    assert main(["dump", str(directory), "vectors", f"--out={tmp_path}/v.ark"]) == 0
    both = "system.vectors.nap_rank=5", "systems=[vectors,gmm_ubm]"
    again = read_experiment_scores(runner.run(*both, f"system.vectors.source={tmp_path}/v.scp"))
    expected = {
        (s, "vectors.none", *ids): v
        for (s, _, *ids), v in read_experiment_scores(directory).items()
    }
    assert_same_scores({key: again[key] for key in expected}, expected)


def test_fusion_with_network_exports_to_one_file(runner, network, tmp_path, rng):
    options = (
        "system.network.scoring=plda",
        "system.network.adapt=development",
        "simulated_channels=1",
    )
    fused = "systems=[fusion]", "system.fusion.members=[network,cosine]", "norms=[as]"
    scores = read_experiment_scores(directory := runner.run(network, *options, *fused))
    (tmp_path / "tiny.onnx").unlink()
    path = tmp_path / "model.sre"
    assert sre.export(directory, path) == ("fusion", "as")
    assert str(tmp_path).encode() not in path.read_bytes()
    speaker = sre.Verifier(path).enrol(runner.get_audio_path("eval001-0"))
    expected = scores["eval", "fusion.as", "eval001-0", "eval003-2"]
    assert speaker.verify(runner.get_audio_path("eval003-2")).score == pytest.approx(
        expected, abs=1e-3
    )
    assert "no speech" in speaker.verify((rng.normal(0, 0.1, 40_000), 8000)).reason
    assert_same_scores(
        read_experiment_scores(runner.run(f"model={path}", *fused[::2], "engine=dask", "jobs=1")),
        scores,
        1e-3,
    )
