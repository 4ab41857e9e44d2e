"""Harper Valley, VoxCeleb1 and CN-Celeb."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sre.cli import main
from sre.config.overrides import ConfigOverride
from sre.config.search_path import ConfigSearchPath
from sre.data.corpus import CorpusRequirements
from sre.errors import InputError
from sre.experiment.configure import compose_scaled_config
from sre.experiment.multirun.paper_tables import _drop_gender_dependent_rows
from sre.report.multirun.paper_layout import PaperTableLayout
from tests.corpora.helpers import prepare, write_lines

VOXSRC_TRIALS = Path("/work/shared/data/scores/voxsrc21_trials.txt.gz")
EMBEDDINGS_ONLY = CorpusRequirements(audio=False, training=False)


def compose(**settings):
    overrides = [ConfigOverride.from_value(k.replace("__", "."), v) for k, v in settings.items()]
    return compose_scaled_config(overrides, ConfigSearchPath())


@pytest.fixture
def harper_root(tmp_path):
    """Speakers 1 and 2 have 9 calls in each of two sessions. Speakers 3 to 8 have one session."""
    calls = [("Z", 1, 2)] * 9 + [("A", 2, 1)] * 9 + [("A", n, n + 1) for n in (3, 5, 7)]
    for index, (session, agent, caller) in enumerate(calls):
        call = {"session": session, "start_time_ms": index}
        call |= {"agent": {"speaker_id": agent}, "caller": {"speaker_id": caller}}
        write_lines(tmp_path / f"data/metadata/{99 - index}.json", json.dumps(call))
    return tmp_path


def test_harper_valley_tests_first_sides_against_later_session(harper_root):
    corpus = prepare("harper_valley", root=harper_root)
    sides = list(product(("agent", "caller"), range(8)))
    assert set(corpus.trials["model"]) == {f"{role}/{99 - n}.wav" for role, n in sides}
    assert set(corpus.trials["test"]) == {f"{role}/{90 - n}.wav" for role, n in sides}
    targets = corpus.trials.query("target")
    assert (len(corpus.trials), len(targets)) == (256, 128)
    assert (targets["model"].str[0] != targets["test"].str[0]).all()
    assert sorted(corpus.recordings.query("subspace")["speaker"]) == list("345678")
    assert "21 calls" in corpus.notes[0]


def test_harper_valley_errors_name_remedy(harper_root):
    with pytest.raises(InputError, match=r"corpus\.root.*git clone"):
        prepare("harper_valley")
    write_lines(harper_root / "data/metadata/99.json", "{}")
    with pytest.raises(InputError, match=r"99\.json: session"):
        prepare("harper_valley", root=harper_root / "data")


def test_kenny2004_adapts_only_default_speaker_rank(harper_root):
    settings = {"recipe": "kenny2004", "corpus": "harper_valley", "corpus__root": str(harper_root)}
    experiment = compose(**settings)
    assert experiment.settings.speaker_rank is None
    assert compose(**settings, speaker_rank=40).settings.speaker_rank == 40
    assert compose(recipe="kenny2004", corpus="librispeech").settings.speaker_rank == 40
    assert not experiment.corpus.has_sex_labels
    layout = PaperTableLayout(**experiment.paper_config["tables"]["table1"])
    assert [row.label[0] for row in _drop_gender_dependent_rows(layout).rows] == list("1234")


@pytest.fixture
def voxceleb_root(tmp_path):
    root = tmp_path / "vox1"
    parts = {"id10001": "dev", "id10002": "dev", "id10270": "test", "id10271": "test"}
    for (speaker, part), video in product(parts.items(), "xy"):
        write_lines(root / f"{part}/wav/{speaker}/{video}/00001.wav")
    write_lines(root / "txt/id10001/x/00001.txt")
    write_lines(root / "vox1_meta.csv", "VoxCeleb1 ID\tGender", *(f"{s}\tf" for s in parts))
    lists = {
        "veri_test2": (10270, 10271),
        "list_test_all2": (10001, 10270),
        "list_test_hard2": (10002, 10001),
    }
    for name, (first, second) in lists.items():
        lines = (
            f"{int(n == first)} id{first}/x/00001.wav id{n}/y/00001.wav" for n in (first, second)
        )
        write_lines(root / f"meta/{name}.txt", *lines)
    return root


def test_voxceleb1_reads_three_lists_and_voxceleb2_dev(voxceleb_root, tmp_path):
    for name in ("dev/aac/id00012/v/00001.m4a", "test/aac/id00017/v/00001.m4a"):
        write_lines(tmp_path / "vox2" / name)
    corpus = prepare("voxceleb1", root=voxceleb_root, train=tmp_path / "vox2")
    assert corpus.trials.groupby("set").size().to_dict() == {"o": 2, "e": 2, "h": 2}
    assert corpus.recordings.query("ubm")["recording"].tolist() == ["train:id00012/v/00001.m4a"]
    assert set(corpus.recordings.query("not ubm")["sex"]) == {"f"}
    assert all(Path(path).exists() for path in corpus.recordings["path"])


def test_voxceleb1_missing_list_suggests_sets(voxceleb_root):
    (voxceleb_root / "meta/list_test_all2.txt").unlink()
    with pytest.raises(InputError, match=r"list_test_all2\.txt.*corpus\.sets=\[o,h\]"):
        prepare("voxceleb1", root=voxceleb_root)
    recordings = prepare("voxceleb1", root=voxceleb_root, sets="o").recordings
    assert {"id10001", "id10002"} <= set(recordings.query("ubm")["speaker"])


def test_voxceleb1_runs_from_embeddings_with_customary_cost(voxceleb_root, tmp_path):
    ids = [path.as_posix()[-19:] for path in voxceleb_root.glob("*/wav/*/*/*.wav")]
    speakers = pd.factorize(np.array([name[:7] for name in ids]))[0]
    vectors = np.eye(4)[speakers] + np.random.default_rng(0).normal(0, 0.01, (8, 4))
    np.savez(tmp_path / "e.npz", ids=ids, vectors=vectors)
    arguments = "corpus=voxceleb1", f"corpus.root={voxceleb_root / 'meta'}", "systems=[vectors]"
    options = f"system.vectors.source={tmp_path / 'e.npz'}", "norms=[none]", f"exp={tmp_path}"
    assert not main(["run", *arguments, *options, "name=v", "jobs=1", "resamples=100"])
    costs = pd.read_csv(tmp_path / "demo/v/costs.csv").set_index("set")
    assert costs["min_dcf_norm"].to_dict() == {"o": 0, "e": 0, "h": 0}
    assert costs[["miss", "false_alarm", "target_prior"]].iloc[0].tolist() == [1, 1, 0.01]


def test_explicit_cost_overrides_corpus_cost():
    assert compose(corpus="cnceleb").settings.cost.to_cost() == (1, 1, 0.01)
    assert compose(cost="sre08", corpus="cnceleb").settings.cost.to_cost() == (10, 1, 0.01)


@pytest.mark.skipif(not VOXSRC_TRIALS.exists(), reason="needs the VoxSRC 2021 list")
def test_voxceleb1_reads_real_list_without_root():
    corpus = prepare("voxceleb1", trials=VOXSRC_TRIALS, needs=EMBEDDINGS_ONLY)
    trials = corpus.trials
    speakers = corpus.recordings.set_index("recording")["speaker"]
    assert len(trials) + sum(corpus.dropped.values()) == 60_000
    assert trials["target"].eq(trials["model"].map(speakers) == trials["test"].map(speakers)).all()


def test_cnceleb_gives_same_ids_with_and_without_audio(tmp_path):
    root = tmp_path / "CN-Celeb_flac"
    speakers = "id00800", "id00801"
    tests = [f"test/{speakers[0]}-singing-01-001", f"test/{speakers[1]}-live_broadcast-01-001"]
    for name in (*tests, *(f"enroll/{speaker}-enroll" for speaker in speakers)):
        write_lines(root / f"eval/{name}.flac")
    for name in (f"{root}/data/id00001", f"{root}/data/id00800", "cn2/data/id10000"):
        write_lines(tmp_path / name / "vlog-01-001.flac")
    write_lines(root / "dev/dev.lst", "id00001")
    write_lines(
        root / "eval/lists/enroll.lst", *(f"{s}-enroll enroll/{s}-enroll.wav" for s in speakers)
    )
    trials = (f"{s}-enroll {test}.wav {int(s in test)}" for s, test in product(speakers, tests))
    write_lines(root / "eval/lists/trials.lst", *trials)
    corpus = prepare("cnceleb", root=tmp_path, train=tmp_path / "cn2")
    assert corpus.recordings.query("ubm")["speaker"].tolist() == ["id00001", "id10000"]
    assert all(Path(path).exists() for path in corpus.recordings["path"])
    assert corpus.metadata["genre"][f"{tests[1]}.wav"] == "live_broadcast"

    utt2spk = write_lines(tmp_path / "utt2spk", "u1 id10000")
    listed = prepare("cnceleb", root=root, train=utt2spk, needs=EMBEDDINGS_ONLY)
    pd.testing.assert_frame_equal(listed.trials, corpus.trials)
    assert listed.enrolments["recording"].tolist() == [f"enroll/{s}-enroll.wav" for s in speakers]
    assert listed.recordings["speaker"].tolist() == [*speakers, *speakers, "id10000"]
    with pytest.raises(InputError, match="names no audio"):
        prepare("cnceleb", root=root, train=utt2spk)
