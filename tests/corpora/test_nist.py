import shutil

import pandas as pd
import pytest
from omegaconf import OmegaConf

from sre.corpora.nist import formats, keys, sre04
from sre.corpora.nist.discs import CorpusFiles
from sre.corpora.nist.evaluation import NistCondition, NistEvaluation
from sre.errors import InputError
from tests.conftest import PROJECT_ROOT
from tests.corpora import discs
from tests.corpora.helpers import (
    assert_same_lists,
    prepare,
    shuffle_lines,
    write_lines,
    write_recording,
)


@pytest.fixture
def nist_root(shared_data):
    return shared_data / "nist"


@pytest.fixture
def roots(tmp_path):
    return discs.write_nist0506(tmp_path)


def read_det3_trials(nist_root, sex="male", **changes):
    settings = OmegaConf.to_container(
        OmegaConf.load(PROJECT_ROOT / "conf/corpus/nist0506.yaml").det3
    )
    files = CorpusFiles("sre06", "SRE06", nist_root / "sre06")
    evaluation = NistEvaluation(
        "det3", files, NistCondition(**settings | changes), sex, keys.read_sre06
    )
    return evaluation.read_tables()[2]


def get_pairs(trials):
    return set(trials["model"] + " " + trials["test"])


def test_read_key_real_sre04(nist_root):
    path = nist_root / "sre04/sre04_key-v2.txt"
    rows, _ = formats.read_columns(path, side=4, kind=5)
    assert (len(rows), len(rows.query("kind == '1s' and side == 'b'"))) == (5734, 698)
    sides = sre04.read_key(path)
    male = sides[sides["sex"] == "m"]
    assert (len(sides), len(male), male["pin"].nunique()) == (1176, 516, 124)


@pytest.mark.parametrize(
    ("year", "models", "listed", "allowed"),
    [
        ("sre05", [274, 372], (31_418, 13_624), (31_180, 13_548)),
        ("sre06", [354, 462], (53_966, 23_292), (51_315, 22_131)),
    ],
)
def test_drop_excluded_trials_real_core_condition(nist_root, year, models, listed, allowed):
    files = CorpusFiles(year, year, nist_root / year)
    lists = [files.find_lists("1conv4w.trn", "", sex)[0] for sex in ("male", "female")]
    assert [len(formats.read_training_list(path)) for path in lists] == models
    index, _ = formats.read_index(files.find_lists("*.ndx", "", "trials")[0], {})
    assert (len(index), sum(index["sex"] == "m")) == listed
    index = formats.drop_excluded_trials(
        index, files.find_lists("model-e*", ""), files.find_lists("testseg*", "")
    )
    assert (len(index), sum(index["sex"] == "m")) == allowed
    if year == "sre05":
        labels, _ = formats.read_index(nist_root / year / "thirdparty_core_labels.txt.gz", {})
        assert index.merge(labels).query("sex == 'm'")["target"].sum() == 1231


def test_read_training_list_real_multi_file_models(nist_root):
    training_list = formats.read_training_list(nist_root / "sre06/train/male/8conv4w.trn")
    assert set(training_list.groupby("model").size()) == {8}
    assert (
        formats.read_training_list(nist_root / "sre06/train/male/3conv2w.trn")["side"].iloc[0]
        == "kezos"
    )


def test_read_excluded_real_sre06_lists(nist_root):
    assert len(formats.read_excluded_models(nist_root / "sre06/model-errors.txt")) == 41
    is_wildcard = (
        formats.read_excluded_segments(nist_root / "sre06/testseg-errors.txt")["model"] == "m0000"
    )
    assert (is_wildcard.sum(), (~is_wildcard).sum()) == (125, 7239)


def test_read_tables_rebuilds_det3_from_keys(nist_root):
    short = {"test_key": "*_key_short.txt"}
    trials = read_det3_trials(nist_root, **short)
    assert (len(trials), trials["target"].sum(), trials["model"].nunique()) == (9712, 752, 219)
    reference = get_pairs(formats.read_index(nist_root / "sre06/lia_male-1conv4w.ndx", {})[0])
    assert get_pairs(trials) < reference
    assert {trial.split()[1] for trial in reference - get_pairs(trials)} == {"pfvx_a"}
    without_use = {"model_language": ["eng"], "test_language": ["eng"]}
    assert len(read_det3_trials(nist_root, keep=without_use, **short)) == 8993
    female = read_det3_trials(nist_root, "female", **short)
    assert (len(female), female["target"].sum()) == (13_975, 1094)


def test_read_tables_matches_det3_trial_list(nist_root):
    reference = nist_root / "sre06/lia_male-1conv4w.ndx"
    trials = read_det3_trials(nist_root, trials=reference)
    expected = read_det3_trials(nist_root, trials=nist_root / "sre06/expected_det3_male.txt")
    assert (len(trials), trials["target"].sum()) == (9720, 753)
    pd.testing.assert_frame_equal(trials.reset_index(drop=True), expected.reset_index(drop=True))
    assert (
        read_det3_trials(nist_root, trials=reference, model_key="*_v7.txt")["target"].sum() == 717
    )


@pytest.mark.parametrize("layout", range(3))
def test_nist0506_training_lists_by_layout(layout, tmp_path):
    corpus = prepare("nist0506", **discs.write_nist0506(tmp_path, layout))
    recordings = corpus.recordings.set_index("recording")
    assert set(recordings["sex"]) == {"m"}
    assert list(recordings.index[recordings["ubm"]]) == [f"fe_03_0000{n}_a" for n in range(1, 7)]
    subspace = recordings[recordings["subspace"] & recordings["cohort"]]
    assert subspace.groupby("speaker").size().to_dict() == {f"mixer-400{n}": 5 for n in range(3)}
    assert set(subspace["channel"]) == {0}  # though the key says B
    counts = corpus.trials.groupby("set")["target"].agg(["size", "sum"])
    assert counts.to_dict("split")["data"] == [[15, 6], [15, 5]]
    assert corpus.development == "det7"
    assert corpus.dropped["det3 trials that the key marks bad"] == 1
    # Both years have a file of this name, and the file has two sides.
    speakers = recordings.loc[["nmza_a", "nmza_b", "sre05-nmza_a"], ["speaker", "channel"]]
    assert speakers.values.tolist() == [["mixer-6000", 0], ["mixer-6002", 1], ["mixer-5000", 0]]
    notes = "\n".join(corpus.notes)
    assert "(paper: 9,720 trials" in notes and "sre06_model_key_v9.txt (" in notes


def test_nist0506_ignores_order_case_symlinks_and_relative_paths(roots, tmp_path, rng, monkeypatch):
    expected = prepare("nist0506", **roots, sex="both", fisher_sides=4)
    assert expected.recordings.query("ubm").groupby("sex")["speaker"].nunique().tolist() == [3, 3]
    assert expected.recordings["ubm"].sum() == 8
    for path in sorted(tmp_path.rglob("*"), reverse=True):
        if path.suffix in (".txt", ".ndx", ".trn"):
            shuffle_lines(path, rng)
            path.write_bytes(path.read_bytes().upper().replace(b"\n", b"\r\n"))
        path.rename(path.with_name(path.name.upper()))
    (tmp_path / "links").mkdir()
    (tmp_path / "links/disc").symlink_to(tmp_path / "FISHER")
    (tmp_path / "links/loop").symlink_to(tmp_path / "links")
    monkeypatch.chdir(tmp_path)
    moved = prepare("nist0506", **roots | {"fisher": ["links"]}, sex="both", fisher_sides=4)
    assert_same_lists(expected, moved)
    assert moved.recordings["path"].str.startswith(str(tmp_path)).all()


def test_nist0506_reports_all_missing_files(roots, tmp_path):
    shutil.rmtree(roots["fisher"] / "fe_03_p1_tran")
    (roots["sre05"] / "keys/sre05-key-v7b.txt").unlink()
    with pytest.raises(InputError) as error:
        prepare("nist0506", **roots | {"sre04": tmp_path / "nowhere", "sre06": None})
    for part in ("LDC2004T19", "fe_03_p1_calldata.tbl", "LDC2011S01", "sre05-key*.txt"):
        assert part in str(error.value)
    assert f"0 of 4 found in {tmp_path}/nowhere" in str(error.value)
    assert "corpus.sre06 is not set" in str(error.value)


def test_nist0506_requires_only_evaluation_audio_complete(roots):
    next(roots["fisher"].rglob("*.sph")).unlink()
    assert prepare("nist0506", **roots).dropped["fisher sides with no audio"] == 1
    next(roots["sre06"].rglob("nmza.sph")).unlink()
    with pytest.raises(InputError, match=r"5 of 6 found.*Missing: nmza\.sph"):
        prepare("nist0506", **roots)


def test_nist0506_rejects_conflicting_files(roots):
    shutil.copy(next(roots["sre06"].rglob("nmza.sph")), roots["sre06"])
    assert len(prepare("nist0506", **roots).trials) == 30
    write_recording(roots["sre06"] / "nmza.sph", "someone", "else")
    with pytest.raises(InputError, match=r"different contents.*nmza\.sph"):
        prepare("nist0506", **roots)


def test_nist0506_unmatched_filter_reports_key_values(roots):
    with pytest.raises(InputError, match=r"the key has: hand\. Set corpus\.det7\.keep\.test_mic"):
        prepare("nist0506", **roots, det7__keep__test_microphone=["hh"])


def test_nist0506_trial_and_speaker_lists_replace_keys(roots, tmp_path):
    shutil.rmtree(roots["sre05"] / "keys")
    trials = write_lines(tmp_path / "det7", "M5000 nmza_A target", "M5000 nmza_B nontarget")
    speakers = write_lines(tmp_path / "speakers", "4000 m sre2004 tmaa B", "7 m sre2005 jmza A")
    corpus = prepare(
        "nist0506", **roots, det7__trials=trials, sre04_lists__speaker_list=str(speakers)
    )
    assert corpus.trials.query("set == 'det7'")["target"].tolist() == [True, False]
    subspace = corpus.recordings.query("subspace")
    assert subspace[["recording", "channel"]].values.tolist() == [["sre04-tmaa", 0]]
    write_lines(trials, "M5000 nmza_A target", "M5999 nmza_B nontarget")
    with pytest.raises(InputError, match=r"det7, line 2.*lacks this model"):
        prepare("nist0506", **roots, det7__trials=trials)


@pytest.mark.parametrize("layout", range(4))
def test_nist2001_lists_by_layout(layout, tmp_path):
    corpus = prepare("nist2001", **discs.write_nist2001(tmp_path, layout), sides_per_speaker=2)
    assert corpus.overlaps
    for flag, sides in {"ubm": 1, "subspace": 2}.items():
        assert corpus.recordings.query(flag).groupby("speaker").size().tolist() == [sides] * 6
    cohort = corpus.recordings.query("cohort").set_index("recording")["sex"]
    assert cohort.to_dict() == {f"49{int(s == 'f')}{n}": s for s, n in discs.SPEAKERS}
    assert any("echo" in note for note in corpus.notes)
    assert (len(corpus.trials), corpus.trials["target"].sum()) == (36, 12)
    assert set(corpus.trials.query("target and model == '5901'")["test"]) == {"mzba", "mzbb"}


def test_nist2001_sex_key_columns_and_trial_list(tmp_path):
    roots = discs.write_nist2001(tmp_path)
    female = prepare("nist2001", **roots, sex="female")
    assert (set(female.recordings["sex"]), len(female.trials)) == ({"f"}, 18)
    with pytest.raises(InputError, match=r"corpus\.key_columns"):
        prepare("nist2001", **roots, key_columns={"segment": 1, "speaker": 1})
    trials = write_lines(tmp_path / "trials", "5900 MZAA target", "5901 MZAA nontarget")
    assert prepare("nist2001", **roots, trials=trials).trials["target"].tolist() == [True, False]


def test_nist2001_cohort_excludes_evaluated_speakers(tmp_path):
    def get_cohort(**settings):
        corpus = prepare("nist2001", **roots, **settings)
        assert not corpus.trials["model"].str.startswith("49").any()
        return corpus.recordings.query("cohort")["recording"].tolist()

    roots = discs.write_nist2001(tmp_path, layout=1)
    write_lines(roots["sre01"] / "devtest/test/male/detect1.ndx", "mzaa 4900 4901")
    assert get_cohort(sex="female") == ["4910", "4911", "4912"]
    shutil.move(roots["sre01"] / "devtest", development_root := tmp_path / "devtest")
    roots["sre01"] = [development_root, roots["sre01"]]
    assert get_cohort(sex="female") == ["4910", "4911", "4912"]
    trials = write_lines(tmp_path / "trials", "5900 MZAA target", "5901 MZAA nontarget")
    assert len(get_cohort(trials=trials)) == 6
    assert get_cohort(dev_speakers=write_lines(tmp_path / "ids", "4901", "5900")) == ["4901"]


@pytest.mark.parametrize("extra_fields", ["", " xx" * 8, " TEST ear 1 CELL MOD ear 1 CELL"])
def test_nist0506_multi_conversation_model_does_not_change_det7(extra_fields, roots):
    expected = prepare("nist0506", **roots)
    key = roots["sre05"] / "keys/sre05-key-v7b.txt"
    for row in [line.split() for line in key.read_text().splitlines() if line.startswith("m5000")]:
        discs.append_line(key, " ".join(["m8000", *row[1:13]]) + extra_fields)
    assert_same_lists(expected, prepare("nist0506", **roots))


def test_speaker_ids_are_distinct_across_corpora(roots, tmp_path):
    fisher = set(prepare("nist0506", **roots).recordings["speaker"])
    cellular = set(prepare("nist2001", **discs.write_nist2001(tmp_path)).recordings["speaker"])
    assert "fisher-5901-m" in fisher and "switchboard-5901" in cellular
    assert not fisher & cellular


@pytest.mark.parametrize("line", ["m1 aa.sph;bb.sph", "m1 aa.sph\tbb.sph", '"m1 aa.sph","bb.sph"'])
def test_read_training_list_rejects_mixed_delimiters(line, tmp_path):
    with pytest.raises(InputError, match="two delimiters"):
        formats.read_training_list(write_lines(tmp_path / "3conv.trn", line))
