from itertools import product

import pytest

from sre.errors import InputError
from sre.io.lists.audio_lists import read_file_trials
from tests.corpora import user_corpora
from tests.corpora.helpers import assert_same_lists, prepare, write_lines, write_recording


def write_tree(root, speakers, sessions=3, files=2):
    """Write empty audio files, which is sufficient for `prepare`."""
    for speaker, session, file in product(range(speakers), range(sessions), range(files)):
        write_lines(root / f"id{speaker}/s {session}/{file}.wav")
    return root


def get_prefixes(ids, depth):
    return ids.str.split("/").str[:depth].str.join("/")


def test_prepare_split_is_speaker_disjoint_and_cross_session(tmp_path):
    write_lines(
        write_tree(tmp_path, 24) / "spk2gender", *(f"id{n} {'mf'[n % 2]}" for n in range(24))
    )
    corpus = prepare("folder", root=tmp_path, channel="b")
    recordings = corpus.recordings.set_index("recording")
    trials = corpus.trials
    groups = [set(get_prefixes(set_trials["test"], 1)) for _, set_trials in trials.groupby("set")]
    groups.append(set(recordings.query("ubm")["speaker"]))
    assert ([len(group) for group in groups], len(set.union(*groups))) == ([6, 6, 12], 24)
    assert (get_prefixes(trials["model"], 2) != get_prefixes(trials["test"], 2)).all()
    assert (
        trials["target"] == (get_prefixes(trials["model"], 1) == get_prefixes(trials["test"], 1))
    ).all()
    assert set(recordings["sex"]) == {"m", "f"}
    assert (trials["model"].map(recordings["sex"]) == trials["test"].map(recordings["sex"])).all()
    assert (corpus.development, set(recordings["channel"])) == ("dev", {1})
    assert_same_lists(corpus, prepare("folder", root=tmp_path, channel="B"))
    assert set(prepare("folder", root=tmp_path, seed=1).trials["test"]) != set(trials["test"])


def test_prepare_limits_trial_count(tmp_path):
    limits = {"split__trials_per_set": 50, "split__speakers_per_set": 3}
    corpus = prepare("folder", root=write_tree(tmp_path, 10), **limits)
    assert (len(corpus.trials), corpus.trials["target"].sum()) == (50, 25)
    assert corpus.development is None


def test_prepare_treats_files_without_session_as_sessions(tmp_path):
    for speaker, name in product("abcd", ("1.WAV", "2.flac", "._1.wav", "notes.txt", "3.m4a")):
        write_lines(tmp_path / speaker / name)
    corpus = prepare("folder", root=tmp_path)
    assert (len(corpus.recordings), corpus.trials["target"].sum()) == (12, 12)
    assert "counts as a session" in corpus.notes[1]
    assert not corpus.dropped


def test_prepare_resolves_voxceleb_file_names(tmp_path):
    root = write_tree(tmp_path / "vox/wav", 4)
    write_lines(tmp_path / "vox/vox1_meta.csv", "VoxCeleb1 ID\tVGGFace1 ID\tGender", "id0\tA\tf")
    trials = write_lines(
        tmp_path / "trials.csv",
        "1,id0/s 0/0.m4a,id0\\s 1\\0.wav",
        f"0,./id0/s 0/0,{root}/id1/s 0/0.wav",
        "1,id1,id1/s 0/0.wav",
    )
    corpus = prepare("folder", root=tmp_path / "vox", trials=trials)
    assert corpus.trials[["model", "test", "target"]].values.tolist() == [
        ["id0/s_0/0.wav", "id0/s_1/0.wav", True],
        ["id0/s_0/0.wav", "id1/s_0/0.wav", False],
        ["id1", "id1/s_0/0.wav", True],
    ]
    assert corpus.enrolments["model"].value_counts()["id1"] == 5
    assert set(corpus.recordings.query("speaker == 'id0'")["sex"]) == {"f"}


def test_prepare_deduplicates_trials_after_resolving_names(tmp_path):
    trials = write_lines(
        tmp_path / "t.csv", "1,id0/s 0/0.wav,id0/s 1/0.wav", "1,id0/s 0/0,id0/s 1/0"
    )
    assert len(prepare("folder", root=write_tree(tmp_path / "a", 2), trials=trials).trials) == 1


def test_prepare_with_train_evaluates_all_speakers(tmp_path):
    corpus = prepare(
        "folder", root=write_tree(tmp_path / "a", 2), train=write_tree(tmp_path / "b", 3)
    )
    assert corpus.recordings.groupby("ubm").size().to_dict() == {False: 12, True: 18}
    assert corpus.recordings["recording"].is_unique


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.wav", "b.wav"], "0 recordings found.*2 files are in no speaker directory"),
        (["a/1.wav", "a/2.wav", "b/1.wav"], "2 speakers, 1 of them with two or more sessions"),
        (["dev/a/s/1.wav"], "too deep"),
        (["a/1.wav", "a/1.mp3"], "differ only in file extension"),
    ],
)
def test_prepare_rejects_invalid_layout(files, message, tmp_path):
    for name in files:
        write_lines(tmp_path / name)
    with pytest.raises(InputError, match=message):
        prepare("folder", root=tmp_path)


def test_prepare_unmatched_trial_list_reports_root(tmp_path):
    trials = write_lines(tmp_path / "trials", "1 x/1.wav x/2.wav")
    with pytest.raises(InputError, match=rf"line 1.*x/1\.wav.*0 of 2 found in {tmp_path}/a"):
        prepare("folder", root=write_tree(tmp_path / "a", 2), trials=trials)


def test_prepare_infers_cnceleb_speakers_from_trials(tmp_path):
    names = ["enroll/id1-enroll", "enroll/id2-enroll", "test/id1-a", "test/id1-b", "test/id2-a"]
    for name in [*names, "test/unused"]:
        write_recording(tmp_path / f"eval/{name}.flac", name)
    lines = [f"id{n}-enroll {t}.wav {int(f'id{n}' in t)}" for n in (1, 2) for t in names[2:]]
    settings = {"root": tmp_path / "eval", "trials": write_lines(tmp_path / "trials.lst", *lines)}
    with pytest.raises(InputError, match=r"corpus\.train"):
        prepare("folder", **settings)
    train = [
        user_corpora.write_directory_corpus(tmp_path / name, [name]) for name in ("dev1", "dev2")
    ]
    recordings = prepare("folder", **settings, train=train).recordings
    assert recordings.query("not ubm").groupby("speaker").size().tolist() == [3, 2]
    assert recordings.query("ubm").groupby("speaker").size().to_dict() == {"dev1": 3, "dev2": 3}
    _, files = read_file_trials(settings["trials"], settings["root"])
    expected = [(str(tmp_path / f"eval/{name}.flac"),) for name in names]
    assert sorted(source.paths for source in files.values()) == expected
