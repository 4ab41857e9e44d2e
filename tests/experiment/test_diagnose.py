import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import sre
from sre.cli import execute_command
from sre.errors import InputError, OutputExistsError
from sre.evaluation.diagnosis import label_errors, similarities
from sre.evaluation.diagnosis.breakdown import bin_values
from sre.experiment.storage.recordings_file import RECORDINGS_FILE
from sre.frontend.vad import detect_voice_activity
from tests.experiment.conftest import from_tables

MARKUP_SPEAKER = "<b>s3</b>"
SPEAKER_NAMES = [MARKUP_SPEAKER if index == 3 else f"s{index}" for index in range(30)]


def prepare_embedding_corpus(is_labelled: bool = True):
    """12 evaluation and 18 training speakers, with 8 recordings each. The first is enrolled."""
    table = pd.DataFrame(
        [(f"r{s}-{r}", SPEAKER_NAMES[s], s, r) for s in range(30) for r in range(8)],
        columns=["recording", "speaker", "number", "take"],
    )
    table = table.assign(path="absent.wav", subspace=table["number"] >= 12)
    evaluated = table[~table["subspace"]].assign(set="eval")
    models = evaluated[evaluated["take"] == 0].assign(model=evaluated["recording"])
    tests = evaluated[evaluated["take"] > 0].rename(columns={"recording": "test"})
    trials = models.merge(tests, on="set")
    trials["target"] = trials["speaker_x"] == trials["speaker_y"]
    accents = table["number"].map(lambda number: ["north", "south", None, ""][number % 4])
    metadata = pd.DataFrame({"accent": accents, "age": 20 + table["number"] * 8 + table["take"]})
    if not is_labelled:
        table.loc[~table["subspace"], "speaker"] = ""
    return sre.Corpus(
        table[["recording", "speaker", "path", "subspace"]],
        models[["set", "model", "recording"]],
        trials[["set", "model", "test", "target"]],
        metadata=metadata.set_index(table["recording"]).drop(index="r0-1"),
    )


def prepare_audio_corpus(directory: Path):
    corpus = from_tables(directory)
    names = corpus.recordings["recording"]
    return replace(corpus, metadata=pd.DataFrame({"take": names.str[-1].tolist()}, names))


def run_embedding_experiment(directory, has_errors, corpus=None, **settings):
    rng = np.random.default_rng(0)
    voices = rng.normal(size=(30, 64))
    speakers = {f"r{s}-{r}": s for s in range(30) for r in range(8)}
    if has_errors:
        voices[4] = voices[3]
        voices[20] = voices[7]
        speakers |= {"r1-5": 9, "r15-2": 25, "r10-0": 28}
    embeddings = {name: voices[s] + 0.5 * rng.normal(size=64) for name, s in speakers.items()}
    np.savez(directory / "embeddings.npz", **embeddings)
    recipe = {
        "corpus": {"name": "mine", "prepare": f"{__name__}:prepare_embedding_corpus"}
        | (corpus or {}),
        "systems": ["vectors"],
        "system": {"vectors": {"source": str(directory / "embeddings.npz"), "centre": True}},
        "resamples": 100,
    }
    (directory / "study.yaml").write_text(json.dumps(recipe))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sre.report.plots.render_plot", lambda _, formats="a": [b""] * len(formats))
        return sre.run(recipe=directory / "study.yaml", exp=directory / "exp", **settings)


@pytest.fixture(scope="module")
def planted_experiment(tmp_path_factory):
    return run_embedding_experiment(tmp_path_factory.mktemp("planted"), has_errors=True)


def test_json_lists_planted_errors_in_descending_order(planted_experiment, capsys):
    execute_command(["diagnose", str(planted_experiment), "--json"])
    diagnosis = json.loads(capsys.readouterr().out)
    mislabelled = diagnosis["mislabelled_recordings"]
    expected = {("r1-5", "s1"), ("r15-2", "s15"), ("r10-0", "s10")}
    assert {(row["recording"], row["speaker"]) for row in mislabelled} == expected
    assert list(mislabelled[0]) == ["recording", "speaker", "score"]
    duplicates = diagnosis["duplicate_speakers"]
    assert sorted(row["speakers"] for row in duplicates) == [[MARKUP_SPEAKER, "s4"], ["s7", "s20"]]
    assert list(duplicates[0]) == ["speakers", "score"]
    assert [row["speakers"] for row in diagnosis["leaked_speakers"]] == [["s7", "s20"]]
    for rows in (mislabelled, duplicates):
        assert [row["score"] for row in rows] == sorted((r["score"] for r in rows), reverse=True)


def test_clean_corpus_has_no_findings_and_bins_numeric_metadata(tmp_path):
    directory = run_embedding_experiment(tmp_path, has_errors=False, breakdown=["age"])
    diagnosis = sre.diagnose(directory)
    assert diagnosis.mislabelled_recordings.empty
    assert diagnosis.duplicate_speakers.empty
    assert diagnosis.write(tmp_path / "page").is_file()
    breakdown = pd.read_csv(directory / "breakdown.csv")
    expected = ["22 to 45", "46 to 69", "70 to 91", "93 to 115", "unknown"]
    assert breakdown["value"].tolist() == expected
    assert breakdown["targets"].tolist() == [21, 21, 20, 21, 1]


def test_unlabelled_recordings_are_grouped_by_target_trials(tmp_path):
    directory = run_embedding_experiment(tmp_path, has_errors=True, corpus={"is_labelled": False})
    diagnosis = sre.diagnose(directory)
    assert set(diagnosis.mislabelled_recordings["recording"]) == {"r1-5", "r15-2", "r10-0"}
    assert len(diagnosis.duplicate_speakers) == 2
    assert diagnosis.leaked_speakers["speakers"].tolist() == [["recording r7-0", "s20"]]


def test_scores_replace_missing_embeddings(planted_experiment, tmp_path):
    directory = shutil.copytree(planted_experiment, tmp_path / "exp/study/copy")
    diagnosis = sre.diagnose(directory)
    assert set(diagnosis.mislabelled_recordings["recording"]) == {"r1-5", "r10-0"}
    assert diagnosis.duplicate_speakers["speakers"].tolist() == [[MARKUP_SPEAKER, "s4"]]
    assert any("training data are not checked" in text for text in diagnosis.warnings)
    assert not (tmp_path / "exp/store").exists()


def test_metadata_breakdown_counts_speakers_and_names_missing_values(planted_experiment):
    breakdown = pd.read_csv(planted_experiment / "breakdown.csv")
    assert set(breakdown["column"]) == {"accent"}
    expected = [["north", 3, 20], ["south", 3, 21], ["unknown", 7, 43]]
    assert breakdown[["value", "speakers", "targets"]].to_numpy().tolist() == expected
    diagnosed = sre.diagnose(planted_experiment).breakdown
    assert set(diagnosed["column"]) == {"accent", "age"}
    np.testing.assert_allclose(diagnosed.query("column == 'accent'")["eer"], breakdown["eer"])


@pytest.mark.parametrize(("name", "message"), [("snr", "needs audio"), ("acent", "accent")])
def test_invalid_breakdown_column_is_rejected(planted_experiment, name, message):
    with pytest.raises(InputError, match=message):
        sre.diagnose(planted_experiment, by=name)


def test_worst_trials_are_the_extreme_scores(planted_experiment):
    scores = sre.open(planted_experiment).scores().sort_values("score")
    worst = sre.diagnose(planted_experiment).worst_trials
    expected = pd.concat([scores.query("target")[:10], scores.query("~target")[::-1][:10]])
    columns = ["model", "test", "score"]
    assert worst[columns].to_numpy().tolist() == expected[columns].to_numpy().tolist()


def test_output_escapes_ids_and_preserves_unrelated_files(planted_experiment, tmp_path):
    diagnosis = sre.diagnose(planted_experiment)
    (tmp_path / "breakdown.csv").write_text("mine")
    with pytest.raises(OutputExistsError, match=r"breakdown\.csv"):
        diagnosis.write(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    (tmp_path / "breakdown.csv").rename(tmp_path / "notes.txt")
    diagnosis.write(tmp_path)
    page = diagnosis.write(tmp_path).read_text()
    assert "&lt;b&gt;s3" in page
    assert MARKUP_SPEAKER not in page
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_experiment_without_recordings_file_is_rejected(planted_experiment, tmp_path):
    directory = shutil.copytree(planted_experiment, tmp_path / "copy")
    (directory / RECORDINGS_FILE).unlink()
    with pytest.raises(InputError, match="Repeat the command"):
        sre.diagnose(directory)


def test_quality_and_audio_are_those_after_the_condition(runner, tmp_path):
    recipe = runner.recipe.read_text().replace("tests.experiment.conftest", __name__)
    runner.recipe.write_text(recipe.replace("from_tables", "prepare_audio_corpus"))
    condition = "condition.seconds=1", "condition.snr=15", "condition.noise=babble"
    directory = runner.run(*condition, "condition.side=test", "breakdown=[duration,snr,bandwidth]")
    breakdown = pd.read_csv(directory / "breakdown.csv").query("set == 'eval'")
    assert breakdown.groupby("column")["targets"].sum().nunique() == 1
    assert set(breakdown.query("column == 'bandwidth'")["value"]) == {"narrowband"}
    assert "<audio" not in (directory / "report.html").read_text()

    diagnosis = execute_command(["diagnose", str(directory), "--out", str(tmp_path / "page")])
    assert set(diagnosis.breakdown["column"]) == {"duration", "snr", "bandwidth", "sex", "take"}
    test, enrolment = json.loads(diagnosis.to_json())["worst_trials"][0]["recordings"]
    assert test["path"] == str(runner.get_audio_path(test["recording"]))
    assert test["duration"] < 1.5 < enrolment["duration"]
    page = (tmp_path / "page/diagnosis.html").read_text().partition("Lowest-scoring")[2]
    urls = re.findall(r'<audio [^>]*src="([^"]+)"', page)
    assert len(urls) == 2 * len(diagnosis.worst_trials)
    samples, rate = soundfile.read(tmp_path / "page" / urls[0], dtype="float32")
    assert detect_voice_activity(samples, rate).snr_db == pytest.approx(test["snr"], abs=0.2)
    expected = sre.open(directory).features(test["recording"])
    np.testing.assert_allclose(sre.front_end().extract(samples, rate), expected, atol=0.1)

    runner.rewrite_audio(test["recording"], np.flip)
    diagnosis.write(tmp_path / "page")
    assert not (tmp_path / "page" / urls[0]).exists()
    assert (tmp_path / "page" / urls[1]).exists()

    shutil.rmtree(runner.exp / "store/features")
    diagnosis = sre.diagnose(directory)
    assert any("has changed since" in text for text in diagnosis.warnings)

    # A corpus whose audio comes from commands: they are stored, and must not run.
    contents = json.loads((directory / RECORDINGS_FILE).read_text())
    for _, _, source, *_ in contents["recordings"]:
        source[0] = [f"touch {tmp_path / 'executed'}"]
        source[-1] = "command"
    (directory / RECORDINGS_FILE).write_text(json.dumps(contents | {"degraded": []}))
    diagnosis = sre.diagnose(directory)
    assert "<audio" not in diagnosis.write(tmp_path / "page").read_text()
    assert any("runs no command" in text for text in diagnosis.warnings)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2, 2, 2], ["2 s"] * 3),
        ([1, 1, 1, 1, 9, np.nan], [*["1 s"] * 4, "9 s", "unknown"]),
        ([np.nan, np.inf], ["unknown"] * 2),
    ],
)
def test_bin_values_handles_ties_and_missing_values(values, expected):
    assert bin_values(pd.Series(values, dtype=float), " s").tolist() == expected


def test_long_embeddings_are_shortened_with_similar_inner_products(monkeypatch):
    monkeypatch.setattr(similarities, "MAX_MATRIX_VALUES", 4000)
    embeddings = np.random.default_rng(0).normal(0.01, 0.01, (4, 5000))
    _, matrix = similarities.stack_embeddings(zip("abcd", embeddings, strict=True), 4)
    assert matrix.shape == (4, 1000)
    np.testing.assert_allclose(matrix @ matrix.T, embeddings @ embeddings.T, atol=0.12)


def test_duplicate_threshold_increases_with_the_spread_of_nearest_neighbours():
    def find_pairs(lowest_ratio, highest_ratio):
        ratios = np.r_[np.linspace(lowest_ratio, highest_ratio, 40), 0.8, 1.2]
        neighbours = np.roll(np.arange(42), 1)
        result = similarities.Similarities(np.ones(42), np.ones(42), neighbours, ratios)
        return label_errors.find_duplicate_speakers(result)["second"].tolist()

    assert find_pairs(0.45, 0.55) == [41, 40]
    assert find_pairs(0.2, 0.8) == [41]
