"""Recording tables, enrolment lists, named trial lists and corpus.metadata."""

import gzip
import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import soundfile

from sre.corpora.common.manifest_reader import ManifestReader
from sre.corpora.common.optional_keys import add_common_keys, add_metadata
from sre.corpora.common.wav_scp import parse_entry
from sre.data.corpus import CorpusRequirements
from sre.data.validation import validate_corpus
from sre.errors import AmbiguousColumnsError, InputError
from sre.io.audio.source import Source
from sre.io.lists.audio_lists import read_speaker_sources
from tests.corpora.helpers import prepare, write_lines

CASES = Path("/work/shared/data/cases/toolkits")
NO_TRAINING = CorpusRequirements(training=False)
EMBEDDINGS_ONLY = CorpusRequirements(audio=False, training=False)
LHOTSE_RECORDING = {
    "id": "call",
    "sources": [{"type": "file", "channels": [0, 1], "source": "talk.wav"}],
}
LHOTSE_SUPERVISIONS = [
    {"id": "u1", "recording_id": "call", "start": 1, "duration": 2, "channel": 0, "speaker": "ann"},
    {"id": "u2", "recording_id": "call", "start": 4, "duration": 3, "channel": [1], "speaker": 7},
]


@pytest.fixture
def directory(tmp_path):
    soundfile.write(tmp_path / "talk.wav", np.zeros((12 * 8000, 2)), 8000)
    return tmp_path


def write_json_lines(path, *objects):
    text = "".join(f"{json.dumps(entry)}\n" for entry in objects).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def read_manifest(path, **options):
    return ManifestReader(True, **options).read_manifests([path], needs_speakers=True)


def assert_segments(path, expected):
    """Assert that corpus=manifest and `sre enrol` both read (speaker, channel, start, end)."""
    audio = str(path.with_name("talk.wav"))
    recordings = read_manifest(path)[0][["speaker", "path", "channel", "start", "end"]]
    rows = recordings.astype(object).where(recordings.notna(), None).values.tolist()
    assert rows == [[speaker, audio, *segment] for speaker, *segment in expected]
    sources = {speaker: [Source(audio, *segment)] for speaker, *segment in expected}
    assert read_speaker_sources(path) == sources


@pytest.mark.parametrize(
    "lines",
    [
        ["speaker,file,start,end", "ann,talk.wav,1,3", "7,talk.wav,4,7"],
        ["My calls", "", "End\tSpeaker\tPath\tStart", "3,0\tann\ttalk.wav\t1", "7\t7\ttalk.wav\t4"],
        [
            "ID,duration,wav,start,stop,spk_id",
            "a,2,talk.wav,8000,24000,ann",
            "b,3,talk.wav,32000,56000,7",
        ],
        [
            '{"audio_filepath": "talk.wav", "offset": 1, "duration": 2, "label": "ann"}',
            '{"audio_filepath": "talk.wav", "offset": 4.0, "duration": 3, "label": 7, "x": [1]}',
        ],
    ],
    ids=["csv", "tsv", "speechbrain", "nemo"],
)
def test_manifest_formats_give_same_segments(lines, directory):
    path = write_lines(directory / "manifest.txt", *lines)
    assert_segments(path, [("ann", None, 1, 3), ("7", None, 4, 7)])


def test_lhotse_supervisions_use_sibling_recordings(directory):
    path = write_json_lines(directory / "x_supervisions.jsonl.gz", *LHOTSE_SUPERVISIONS)
    with pytest.raises(InputError, match="need their recordings"):
        read_manifest(path)
    recordings = write_json_lines(directory / "x_recordings.jsonl.gz", LHOTSE_RECORDING)
    assert_segments(path, [("ann", 0, 1, 3), ("7", 1, 4, 7)])
    with pytest.raises(InputError, match="no speakers"):
        read_manifest(recordings)


def test_lhotse_cuts_add_cut_start(directory):
    cut = {"start": 2, "supervisions": LHOTSE_SUPERVISIONS[1:], "recording": LHOTSE_RECORDING}
    assert_segments(write_json_lines(directory / "cuts.jsonl", cut), [("7", 1, 6, 9)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transforms": [{"name": "Speed"}]}, "transforms"),
        ({"sources": [{"type": "command", "channels": [0, 1], "source": "sox"}]}, "command"),
        ({"sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}, "channel"),
        ({"sources": [{"channels": [0, 1]}]}, "'type' is missing"),
    ],
)
def test_lhotse_rejects_unsupported_recording(change, message, tmp_path):
    cut = {"start": 0, "supervisions": LHOTSE_SUPERVISIONS, "recording": LHOTSE_RECORDING}
    invalid_cut = cut | {"recording": LHOTSE_RECORDING | change}
    with pytest.raises(InputError, match=message) as error:
        read_manifest(write_json_lines(tmp_path / "cuts.jsonl", cut, invalid_cut))
    assert error.value.line_numbers == [2]


@pytest.mark.parametrize(
    ("lines", "message", "line_numbers"),
    [
        (['{"speaker": "a", "path": "a.wav"}', "", '{"speaker": "b", '], "not a JSON", [3]),
        (['{"speaker": "a", "path": "a.wav"}', '{"path": "b.wav"}'], "speaker is missing", [2]),
        (["id,speaker,path", "u,a,a.wav", "u,a,b.wav"], "differing lines", [2, 3]),
        (["speaker,path", "a,a.wav", "a,c.wav", "b,a.wav"], "several speakers", [2, 4]),
    ],
)
def test_manifest_errors_give_line_numbers(lines, message, line_numbers, tmp_path):
    with pytest.raises(InputError, match=message) as error:
        read_manifest(write_lines(tmp_path / "manifest", *lines))
    assert error.value.line_numbers == line_numbers


def test_manifest_keeps_ids_sessions_and_metadata(tmp_path):
    rows = "Ann B;a 1.wav;mon;Female;Oslo", "Ann B;a 1.wav;mon;Female;Oslo", "007;b.wav;;other;"
    path = write_lines(tmp_path / "m.csv", "speaker;file;Session ID;gender;city", *rows)
    recordings, metadata = read_manifest(path, audio_root=tmp_path.parent)
    assert recordings[["recording", "path", "speaker", "session", "sex"]].values.tolist() == [
        ["a_1.wav", f"{tmp_path.parent}/a 1.wav", "Ann_B", "Ann_B/mon", "f"],
        ["b.wav", f"{tmp_path.parent}/b.wav", "007", f"007/{tmp_path.parent}/b.wav", ""],
    ]
    assert metadata.fillna("").to_dict() == {"city": {"a_1.wav": "Oslo", "b.wav": ""}}


def test_metadata_matches_manifest_speaker_with_repeated_whitespace(tmp_path):
    rows = [f"{name},{name[0]}{n}.wav" for name in ("Ann  B", "Cy") for n in range(2)]
    root = write_lines(tmp_path / "m.csv", "speaker,file", *rows)
    corpus = prepare("manifest", root=root, needs=NO_TRAINING._replace(cohort=False))
    table = write_lines(tmp_path / "meta.csv", "speaker,city", "Ann  B,Oslo", "Cy,Rome")
    assert add_metadata(corpus, table).metadata["city"].tolist() == ["Oslo"] * 2 + ["Rome"] * 2


def test_manifest_duration_without_start_is_metadata(tmp_path):
    path = write_lines(tmp_path / "m.csv", "speaker,file,duration", "a,a.wav,2.5")
    recordings, metadata = read_manifest(path)
    assert recordings["end"].isna().all()
    assert metadata.to_dict() == {"duration": {"a.wav": "2.5"}}


def test_manifest_sample_rate_converts_spans_without_audio_files(tmp_path):
    rows = "speaker,wav,start,stop", "a,x.wav,0,8000", "b,x.wav,8000,24000"
    recordings, _ = read_manifest(write_lines(tmp_path / "m.csv", *rows), sample_rate=16000)
    assert recordings[["recording", "start", "end"]].values.tolist() == [
        ["x.wav[0-8000]", 0, 0.5],
        ["x.wav[8000-24000]", 0.5, 1.5],
    ]


def test_manifest_split_never_pairs_spans_of_one_file(tmp_path):
    rows = [f"s{s},{s}-{f}.wav,{t}.5,{t + 1}.5" for s, f, t in product(range(4), range(2), (0, 2))]
    roots = [
        write_lines(tmp_path / f"{index}.csv", "speaker,path,start,end", *rows[index::2])
        for index in range(2)
    ]
    with pytest.raises(InputError, match="ids differently"):
        prepare("manifest", root=roots)
    corpus = prepare("manifest", root=write_lines(roots[0], "speaker,path,start,end", *rows))
    files = corpus.trials[["model", "test"]].map(lambda name: name.partition("[")[0])
    assert (files["model"] != files["test"]).all()
    assert (len(corpus.trials), corpus.trials["target"].sum()) == (24, 8)
    assert corpus.recordings["ubm"].sum() == 8


@pytest.mark.parametrize(
    ("header", "values"),
    [("up_votes,down_votes", ["2,0", "2,3"]), ("duration,wer", ["3.5,0.2", "4.5,0.1"])],
)
def test_enrol_accepts_numeric_columns_that_are_no_span(header, values, tmp_path):
    rows = [
        f"{name},{write_lines(tmp_path / f'{name}.mp3')},{v}"
        for name, v in zip("ab", values, strict=True)
    ]
    sources = read_speaker_sources(write_lines(tmp_path / "l", f"client_id,path,{header}", *rows))
    assert sources == {name: [Source(tmp_path / f"{name}.mp3")] for name in "ab"}


@pytest.mark.parametrize(
    "rows", [["a,talk.wav,6,3", "a,talk.wav,9,2"], ["a,talk.wav,2,3", "b,other.wav,0,2"]]
)
def test_enrol_rejects_numeric_columns_that_may_be_a_span(rows, directory):
    with pytest.raises(AmbiguousColumnsError) as error:
        read_speaker_sources(write_lines(directory / "l", "speaker,path,p,q", *rows))
    assert error.value.columns == ["p", "q"]


@pytest.fixture
def listed(tmp_path):
    """Settings of a manifest of ids without speakers, with a trial list of two models."""
    rows = "e1,e1.sph", "e2,e2.sph", "e3_b,e3.sph", "t1,t1.sph", "t2,t2.sph"
    trials = "m1 t1 target", "m1 t2 nontarget", "m2 t1 nontarget", "m2 t2 target"
    return {
        "root": write_lines(tmp_path / "m.csv", "id,path", *rows),
        "trials": write_lines(tmp_path / "key", *trials),
        "needs": NO_TRAINING,
    }


@pytest.mark.parametrize(
    "lines",
    [
        ["m1 e1", "m1 e2.wav", "m2 e3_b"],
        ["m1 e1 e2", "m2 e3_b"],
        ["m1 f e1.sph:A,e2.sph:A", "m2 m e3.sph:B"],
        ["modelid\tsegment\tside", "m1\te1\ta", "m1\te2\ta", "m2\te3\tb"],
    ],
    ids=["sitw", "spk2utt", "nist2008", "nist2016"],
)
def test_enrolment_list_formats_give_same_models(lines, listed, tmp_path):
    corpus = prepare("manifest", **listed, enrolments=write_lines(tmp_path / "enrol", *lines))
    models = corpus.enrolments.groupby("model")["recording"].agg(list).to_dict()
    assert models == {"m1": ["e1", "e2"], "m2": ["e3_b"]}
    speakers = corpus.recordings.groupby("speaker")["recording"].agg(list).tolist()
    assert speakers == [["e1", "e2", "t1"], ["e3_b", "t2"]]


@pytest.mark.parametrize(
    ("lines", "file_name", "line_numbers"),
    [
        (["m1 e1", "m2 e1.sph:B"], "enrol", [2]),
        (["m1 e1", "m2"], "enrol", [2]),
        (["m1 e1"], "key", [3, 4]),
    ],
)
def test_enrolment_list_errors_give_file_and_line(lines, file_name, line_numbers, listed, tmp_path):
    with pytest.raises(InputError) as error:
        prepare("manifest", **listed, enrolments=write_lines(tmp_path / "enrol", *lines))
    assert (error.value.path.name, error.value.line_numbers) == (file_name, line_numbers)


@pytest.fixture
def two_trees(tmp_path):
    """Settings of two directory trees with the named sets `dev` and `hard`."""
    for speaker, session in product("ab", "12"):
        write_lines(tmp_path / f"root_{speaker}/{speaker}/{session}.wav")
    lines = {"dev": ["1 a/1 a/2", "0 a/1 b/2"], "hard": ["1 b/1 b/2", "0 b/1 a/2", "0 b/2 a/2"]}
    return {
        "root": [tmp_path / "root_a", tmp_path / "root_b"],
        "trials": {name: write_lines(tmp_path / name, *rows) for name, rows in lines.items()},
        "needs": NO_TRAINING,
    }


def test_directory_corpus_takes_several_roots_and_named_trial_lists(two_trees):
    corpus = prepare("folder", **two_trees)
    assert corpus.trials.groupby("set").size().to_dict() == {"dev": 2, "hard": 3}
    assert corpus.development == "dev"
    with pytest.raises(InputError, match="same set"):
        prepare("folder", **two_trees, dev_trials=two_trees["trials"]["dev"])
    write_lines(two_trees["root"][1] / "a/1.wav")
    with pytest.raises(InputError, match=r"root_a/a/1\.wav.*root_b/a/1\.wav"):
        prepare("folder", **two_trees)


def test_kaldi_takes_several_directories_and_named_trial_lists(tmp_path):
    directories = [
        write_lines(tmp_path / s / "utt2spk", f"{s}1 {s}", f"{s}2 {s}").parent for s in "ab"
    ]
    trials = {
        s: write_lines(tmp_path / f"{s}.txt", f"{s}1 a2 {s == 'a'}", f"{s}1 b2 {s == 'b'}")
        for s in "ab"
    }
    corpus = prepare(
        "kaldi", enrol=directories, test=directories, trials=trials, needs=EMBEDDINGS_ONLY
    )
    assert corpus.trials.query("target")[["set", "test"]].values.tolist() == [
        ["a", "a2"],
        ["b", "b2"],
    ]


def test_common_keys_replace_trials_and_add_metadata(two_trees, tmp_path):
    function = add_common_keys(lambda: prepare("folder", **two_trees), "plugin")
    trials = {"x": write_lines(tmp_path / "x", "1 a/2 a/1", "0 b/1.wav a/1")}
    metadata = write_lines(tmp_path / "meta.csv", "Speakers", "Speaker,Gender,accent", "a,F,north")
    corpus = function(trials=trials, metadata=metadata)
    recordings, enrolments, _ = validate_corpus(corpus, "plugin")
    assert enrolments.values.tolist() == [["a/2.wav"] * 2 + ["x"], ["b/1.wav"] * 2 + ["x"]]
    assert recordings["sex"].tolist() == ["f", "f", "", ""]
    assert corpus.metadata["accent"].fillna("").tolist() == ["north", "north", "", ""]
    assert corpus.notes == ["corpus.metadata has no row for 2 of 4 recordings."]


@pytest.mark.parametrize("heading", ["file", "utterance", "id"])
def test_metadata_by_recording_resolves_names(heading, two_trees, tmp_path):
    corpus = prepare("folder", **two_trees)
    rows = f"speaker,room,{heading}", "a,hall,a/1", "b,car,./b/2.flac", "c,car,c/1"
    metadata = add_metadata(corpus, write_lines(tmp_path / "meta.csv", *rows)).metadata
    assert metadata.dropna().to_dict() == {"room": {"a/1.wav": "hall", "b/2.wav": "car"}}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a north", "b south"], "no id column"),
        (["speaker,accent", "x,north"], "none of its ids"),
        (["speaker,accent", "a,north", "a,south"], "line 2.*differing"),
    ],
)
def test_metadata_rejects_invalid_table(lines, message, two_trees, tmp_path):
    with pytest.raises(InputError, match=message):
        add_metadata(prepare("folder", **two_trees), write_lines(tmp_path / "meta", *lines))


def test_parse_entry_resolves_archive_specifier(tmp_path):
    archive = write_lines(tmp_path / "wav.ark")
    assert parse_entry("wav.ark:17", tmp_path)[:2] == (f"{archive}:17", "archive")
    assert parse_entry(f"/call:{'1' * 19}", tmp_path).kind == "audio"


@pytest.mark.skipif(not CASES.exists(), reason="needs the toolkit cases")
def test_toolkit_cases_give_expected_lists():
    manifest = CASES / "manifests/manifest.json"
    expected_counts = {f"s{index}": 2 for index in range(4)}
    assert (
        prepare("manifest", root=manifest).recordings.groupby("speaker").size().to_dict()
        == expected_counts
    )
    assert {k: len(v) for k, v in read_speaker_sources(manifest).items()} == expected_counts
    root = CASES / "enrolment-list"
    corpus = prepare(
        "folder", root=root, trials=root / "key", enrolments=root / "enroll.lst", needs=NO_TRAINING
    )
    assert corpus.trials["target"].value_counts().to_dict() == {True: 4, False: 12}
    assert corpus.recordings["speaker"].nunique() == 4


def test_manifest_speaker_ignores_repeated_whitespace(tmp_path):
    path = tmp_path / "manifest.csv"
    path.write_text("id,speaker\na,Ann Lee\nb,Ann  Lee\n")
    recordings, _ = ManifestReader(False).read_manifests([path], needs_speakers=True)
    assert recordings["speaker"].tolist() == ["Ann_Lee", "Ann_Lee"]
