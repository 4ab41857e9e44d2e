"""Column selection, commented rows, joins of scores to keys, and spans in audio lists."""

import json

import numpy as np
import pandas as pd
import pytest
import soundfile

import sre
from sre.cli import main
from sre.config.schema import External
from sre.errors import AmbiguousColumnsError, InputError
from sre.io.lists.audio_lists import load_trials, read_speaker_sources
from sre.io.lists.matching import match_trials
from sre.io.lists.trial_lists import read_trials
from sre.io.tables.reader import read_ids, read_pairs
from sre.pipeline.stages.fusion import read_external_scores
from sre.utils.logging import log
from tests.corpora.helpers import write_lines
from tests.corpora.score_helpers import read_labelled_scores

ROWS = [
    {"model": "m", "test": "a", "score": 0.9, "truth": 1, "decision": 1, "seconds": 2.5},
    {"model": "m", "test": "b", "score": 0.7, "truth": 0, "decision": 1, "seconds": 3.5},
    {"model": "n", "test": "c", "score": 0.2, "truth": 1, "decision": 0, "seconds": 1.5},
]


@pytest.fixture
def warnings(monkeypatch):
    messages = []
    monkeypatch.setattr(log, "warning", messages.append)
    return messages


def write_scores(directory, header, fields):
    rows = [row | {"word": "target" if row["decision"] else "nontarget"} for row in ROWS]
    lines = (",".join(str(row[field]) for field in fields.split()) for row in rows)
    return write_lines(directory / "scores.csv", header, *lines)


@pytest.mark.parametrize(
    ("header", "fields"),
    [
        ("score,prediction,ground_truth", "score decision truth"),
        ("score,y_pred,gt", "score decision truth"),
        ("score,label,same_sex", "score truth decision"),
        ("score,label,language_match", "score truth decision"),
        ("score,label,copy", "score truth truth"),
        ("score,label,effort", "score truth seconds"),
        ("duration,label,cosine", "seconds truth score"),
        ("left,right,duration,same,sim", "model test seconds truth score"),
    ],
)
def test_read_labelled_scores_uses_headings(header, fields, tmp_path):
    trials, _ = read_labelled_scores(write_scores(tmp_path, header, fields))
    assert trials["score"].tolist() == [0.9, 0.7, 0.2]
    assert trials["target"].tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("header", "fields", "role", "columns"),
    [
        ("score,first,second", "score decision truth", "label", ["first", "second"]),
        ("score,label,ground_truth", "score decision truth", "label", ["label", "ground_truth"]),
        ("score,label,actual", "score decision truth", "label", ["label", "actual"]),
        ("score,label,verified", "score decision truth", "label", ["label", "verified"]),
        ("score,sys_label,is_tgt", "score word truth", "label", ["sys_label", "is_tgt"]),
        ("resnet,label,ecapa", "seconds truth score", "score", ["resnet", "ecapa"]),
        ("cosine,label,plda", "seconds truth score", "score", ["cosine", "plda"]),
        ("score,label,cosine", "seconds truth score", "score", ["score", "cosine"]),
        ("", "model test score decision truth", "label", [4, 5]),
        ("", "model test score word truth", "label", [4, 5]),
        ("", "seconds truth score", "score", [1, 3]),
    ],
)
def test_read_labelled_scores_rejects_ambiguous_columns(header, fields, role, columns, tmp_path):
    path = write_scores(tmp_path, header, fields)
    with pytest.raises(AmbiguousColumnsError, match="--columns") as error:
        read_labelled_scores(path)
    assert (error.value.path, error.value.role, error.value.columns) == (path, role, columns)


@pytest.mark.parametrize(
    ("header", "fields", "heading"),
    [
        ("score,prediction", "score decision", "prediction"),
        ("score,predictions", "score decision", "predictions"),
        ("score,y_hat", "score decision", "y_hat"),
        ("duration,label", "seconds truth", "duration"),
    ],
)
def test_read_labelled_scores_rejects_excluded_heading(header, fields, heading, tmp_path):
    with pytest.raises(InputError, match=f"'{heading}'.*--columns"):
        read_labelled_scores(write_scores(tmp_path, header, fields))


@pytest.mark.parametrize(("field", "warning_count"), [("decision", 1), ("truth", 0)])
def test_read_labelled_scores_warns_of_thresholded_label(field, warning_count, tmp_path, warnings):
    read_labelled_scores(write_scores(tmp_path, "score,outcome", f"score {field}"))
    assert len(warnings) == warning_count


def test_read_trials_distinguishes_condition_from_second_label(tmp_path):
    path = write_scores(tmp_path, "model,test,label,hard", "model test truth decision")
    assert read_trials(path, {})[0]["hard"].tolist() == ["1", "1", "0"]
    with pytest.raises(AmbiguousColumnsError):
        read_trials(
            write_scores(tmp_path, "model,test,label,actual", "model test truth decision"), {}
        )


def test_read_labelled_scores_accepts_binary_condition_beside_label_words(tmp_path):
    path = write_scores(tmp_path, "score,label,cross_lingual", "score word truth")
    expected = read_labelled_scores(path, columns="score,label,-")[0]
    assert read_labelled_scores(path)[0].equals(expected)


def test_read_trials_skips_decision_column(tmp_path):
    path = write_scores(tmp_path, "model,test,prediction,gt", "model test decision truth")
    assert read_trials(path, {})[0]["target"].tolist() == [True, False, True]


def test_commands_report_columns(shared_data, capsys):
    path = shared_data / "cases/toolkits/decision-before-truth/s.csv"
    expected = {"model": "file1", "test": "file2", "score": "score", "label": "ground_truth"}
    assert main(["eval", str(path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["eer"] == pytest.approx(0.2)
    assert result["columns"] == sre.calibrate(path).columns == {str(path): expected}
    assert any("ground_truth" in note for note in sre.compare(path, resamples=100).notes)


def test_list_readers_count_rows_starting_with_hash(tmp_path, warnings):
    lines = "#model test score label", "# a b c", "#1 a 0.1 1", '"#2" a 0.9 1', "m b 0.2 0"
    trials, dropped = read_labelled_scores(write_lines(tmp_path / "scores", *lines))
    assert trials["model"].tolist() == ["#2", "m"]
    assert list(dropped.values()) == [1]
    read_ids(write_lines(tmp_path / "ids", "# note", "#a", "b"))
    read_pairs(write_lines(tmp_path / "wav.scp", "#a a.wav", "b b.wav"))
    assert len(warnings) == 3


@pytest.mark.parametrize(("score_suffix", "key_suffix"), [(".wav", ""), ("", ".wav")])
def test_joins_ignore_audio_extension(score_suffix, key_suffix, tmp_path):
    scores = write_lines(tmp_path / "scores", f"m b{score_suffix} 0.25", f"m a{score_suffix} 0.5")
    key = write_lines(tmp_path / "key", f"m a{key_suffix} target", f"m b{key_suffix} nontarget")
    trials, _ = read_labelled_scores(scores, key)
    assert trials["score"].tolist() == [0.5, 0.25]
    joined = read_external_scores(External(scores=str(scores)), trials.assign(set="eval"))
    assert joined.tolist() == [0.5, 0.25]
    other = write_lines(tmp_path / "other", f"m a{key_suffix} 1.5 1", f"m b{key_suffix} 0.5 0")
    write_lines(scores, f"m b{score_suffix} 0.25 0", f"m a{score_suffix} 0.5 1")
    assert sre.calibrate([scores, other]).fitted_on["targets"] == 1


@pytest.mark.parametrize(
    ("tests", "candidates", "expected"),
    [
        (["a.wav", "a.mp3"], ["a"], [-1, -1]),
        (["a"], ["a.wav", "a.mp3"], [-1]),
        (["a.wav", "a"], ["a"], [-1, 0]),
        (["x_b", "x"], ["X.sph:A", "X.sph:B"], [1, 0]),
    ],
)
def test_match_trials_requires_unique_inexact_match(tests, candidates, expected):
    frames = (pd.DataFrame({"model": "m", "test": ids}) for ids in (tests, candidates))
    assert match_trials(*frames).tolist() == expected


@pytest.fixture
def audio_list(tmp_path):
    soundfile.write(tmp_path / "talk.wav", np.zeros((12 * 16000, 2)), 16000)
    return tmp_path / "list.csv"


@pytest.mark.parametrize(
    ("header", "values", "expected"),
    [
        ("start,end", "6,12", (None, 6, 12)),
        ("startTime,endTime", "0.5,", (None, 0.5, None)),
        ("start,stop", "96000,192000", (None, 6, 12)),
        ("duration,start,stop", "0.5,0,8000", (None, 0, 0.5)),
        ("start_ms,end_ms", "500,6000", (None, 0.5, 6)),
        ("offset,duration", "1.5,3", (None, 1.5, 4.5)),
        ("onset,offset", "1.5,3", (None, 1.5, 3)),
        ("channel,duration", "B,3", (1, None, None)),
        ("channel", "0", (0, None, None)),
        ("channel", "2", (1, None, None)),
        ("channel", "phone", (None, None, None)),
    ],
)
def test_read_speaker_sources_uses_span_and_channel(header, values, expected, audio_list):
    write_lines(audio_list, f"{header},speaker,file", f"{values},ann,talk.wav")
    [source] = read_speaker_sources(audio_list)["ann"]
    assert (source.channel, source.start, source.end) == expected


@pytest.mark.parametrize(
    ("header", "values", "message"),
    [
        ("start,end", "0,6000", "unit.*ambiguous"),
        ("start_frame,end_frame", "0,10", "unit.*ambiguous"),
        ("start,end", "0:01,0:05", "not a number"),
        ("start,end", "n/a,5", "not a number"),
        ("start,end", "5,2", "not after"),
        ("channel", "1", "at 0 or at 1"),
        ("channel", "B", "conflicts with --channel"),
    ],
)
def test_read_speaker_sources_rejects_ambiguous_segment(header, values, message, audio_list):
    write_lines(audio_list, f"{header},speaker,file", f"{values},ann,talk.wav")
    with pytest.raises(InputError, match=message):
        read_speaker_sources(audio_list, "A")


def test_read_speaker_sources_rejects_segment_id_as_speaker(audio_list):
    with pytest.raises(InputError, match="no speaker column"):
        read_speaker_sources(write_lines(audio_list, "ID,wav,start,stop", "u1,talk.wav,0,6"))


def test_load_trials_uses_span_per_side(audio_list):
    header = "enrol,test,enrol_end,test_start,channel"
    write_lines(audio_list, header, "talk.wav,talk.wav,3,6,B", "talk.wav,talk.wav,3,9,A")
    trials, sources = load_trials(audio_list, None, None)
    assert [sources[name][1:4] for name in trials["model"]] == [(None, None, 3)] * 2
    assert [sources[name][1:4] for name in trials["test"]] == [(1, 6, None), (0, 9, None)]


@pytest.mark.parametrize(
    "text",
    ["enrol test start end\ntalk.wav talk.wav 0 6", "talk.wav talk.wav 0 6", "talk.wav talk.wav B"],
)
def test_load_trials_rejects_unassigned_segment_columns(text, audio_list):
    with pytest.raises(InputError, match="test_end"):
        load_trials(write_lines(audio_list, text), None, None)


def test_load_trials_rejects_span_columns_in_data_frame():
    with pytest.raises(InputError, match="Source"):
        load_trials(pd.DataFrame([{"model": "a", "test": "b", "start": 1}]), None, None)


@pytest.mark.parametrize(
    ("header", "values", "columns"),
    [
        ("tbeg,tend", "0,6", ["tbeg", "tend"]),
        ("tmin,tmax", "0:01,0:05", ["tmin", "tmax"]),
        ("t0,len", "6,3", ["t0", "len"]),
        ("start,finish", "0,6", ["finish"]),
        ("t0,duration", "1.5,3", ["t0"]),
        ("start,offset", "1,2", ["start", "offset"]),
        ("path", "talk.wav", ["path", "file"]),
    ],
)
def test_read_speaker_sources_rejects_ambiguous_columns(header, values, columns, audio_list):
    write_lines(audio_list, f"{header},speaker,file", f"{values},ann,talk.wav")
    with pytest.raises(AmbiguousColumnsError) as error:
        read_speaker_sources(audio_list)
    assert error.value.columns == columns


def test_load_trials_rejects_unread_times(audio_list):
    write_lines(audio_list, "enrol,test,tbeg,tend", "talk.wav,talk.wav,0,6")
    with pytest.raises(AmbiguousColumnsError) as error:
        load_trials(audio_list, None, None)
    assert error.value.columns == ["tbeg", "tend"]


def test_read_speaker_sources_warns_of_single_unread_number(audio_list, warnings):
    read_speaker_sources(write_lines(audio_list, "speaker,file,t0", "ann,talk.wav,1.5"))
    assert len(warnings) == 1


def test_read_speaker_sources_rejects_audio_of_two_speakers(audio_list):
    rows = "ann,talk.wav,A", "bob,talk.wav,B", "bob,talk.wav,B"
    assert len(read_speaker_sources(write_lines(audio_list, "speaker,file,channel", *rows))) == 2
    write_lines(audio_list, "speaker,file,channel", *rows[:2], "cy,./talk,A")
    with pytest.raises(InputError) as error:
        read_speaker_sources(audio_list)
    assert error.value.line_numbers == [2, 4]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("name,file,sex", "ann,talk.wav,f"),
        ("sex,file,id", "f,talk.wav,ann"),
        ("name,file,sex,city", "ann,talk.wav,f,Oslo"),
        ("speaker,clip,sex,city", "ann,talk.wav,f,Oslo"),
        ("speaker,file,age,snr_db", "ann,talk.wav,30,41.5"),
        ("speaker,file,side_notes,recording_start", "ann,talk.wav,x,09:30"),
        ("speaker,file,start_time", "ann,talk.wav,2026-01-07 09:30"),
    ],
)
def test_read_speaker_sources_ignores_metadata(header, row, audio_list):
    expected = {"ann": [sre.Source(audio_list.with_name("talk.wav"))]}
    assert read_speaker_sources(write_lines(audio_list, header, row)) == expected
