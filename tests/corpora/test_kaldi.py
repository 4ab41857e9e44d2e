from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile

from sre.corpora.common.wav_scp import WavScpEntry, parse_entry
from sre.errors import InputError
from sre.io.audio.reader import read_audio
from sre.io.audio.source import Source
from sre.io.kaldi_archive import read_features
from tests.corpora import user_corpora
from tests.corpora.discs import append_line
from tests.corpora.helpers import (
    assert_same_lists,
    prepare,
    shuffle_lines,
    write_lines,
    write_recording,
)


@pytest.fixture
def settings(tmp_path):
    return user_corpora.write_kaldi_corpus(tmp_path)


def test_prepare_is_independent_of_line_order(settings, tmp_path, rng):
    write_lines(settings["enrol"] / "spk2gender", "Ann F", "ann m")
    corpus = prepare("kaldi", **settings)
    recordings = corpus.recordings.set_index("recording")
    assert set(recordings.query("ubm and subspace and cohort")["speaker"]) == set(
        user_corpora.TRAINING_SPEAKERS
    )
    assert corpus.enrolments.groupby("model").size().to_dict() == dict.fromkeys(
        user_corpora.EVALUATION_SPEAKERS, 2
    )
    assert recordings.loc["Ann-3", ["speaker", "sex"]].tolist() == ["Ann", "f"]
    assert (len(corpus.trials), corpus.trials["target"].sum(), corpus.development) == (18, 6, None)
    for path in [*tmp_path.glob("*/*"), settings["trials"]]:
        shuffle_lines(path, rng)
    assert_same_lists(corpus, prepare("kaldi", **settings))


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("/a b/c.wav", ("/a b/c.wav", "audio", None)),
        ("sph2pipe -f wav -p -c 2 /x.sph |", ("/x.sph", "audio", 1)),
        ("$KALDI_ROOT/tools/sph2pipe -c 1 -p -f rif '/a b.sph'|", ("/a b.sph", "audio", 0)),
        ("flac -c -d -s /x.flac |", ("/x.flac", "audio", None)),
        ("sph2pipe -t 1:2.5 /x.sph |", ("/x.sph", "audio", None, 1, 2.5)),
        ("sph2pipe -t3: -c1 /x.sph |", ("/x.sph", "audio", 0, 3)),
        ("/x.ark:17", ("/x.ark:17", "archive")),
        ("ffmpeg -v 8 -i /x.m4a -f wav -acodec pcm_s16le -|", ("/x.m4a",)),
        ("ffmpeg -i /x.m4a -ar 8000 -f wav - |", ("ffmpeg -i /x.m4a -ar 8000 -f wav -", "command")),
        ("sph2pipe -s 1:2 /x.sph |", ("sph2pipe -s 1:2 /x.sph", "command", None)),
        ("sph2pipe $DATA/x.sph |", ("sph2pipe $DATA/x.sph", "command", None)),
        ("flac -cd /x.flac | sox - - |", ("flac -cd /x.flac | sox - -", "command", None)),
    ],
)
def test_parse_entry_interprets_only_known_decoders(entry, expected):
    assert parse_entry(entry, Path()) == WavScpEntry(*expected)


def get_training_sources(settings):
    rows = prepare("kaldi", **settings).recordings.query("ubm").astype(object)
    rows = rows.where(rows.notna(), None)
    return [Source(r.path, r.channel, r.start, r.end, r.kind) for r in rows.itertuples()]


def test_prepare_sph2pipe_and_archives_match_kaldi(settings, tmp_path):
    mono = write_recording(tmp_path / "m.sph", "NA")
    call = write_recording(tmp_path / "c.sph", "NA", "no")
    mono_audio = soundfile.read(mono, dtype="f")[0]
    side_b = soundfile.read(call, dtype="f")[0][:, 1]
    waves = {
        name: (8000, (x * 2**15).astype("i2")) for name, x in {"d": mono_audio, "e": side_b}.items()
    }
    kaldiio.save_ark(str(tmp_path / "w.ark"), waves, scp=str(settings["train"] / "wav.scp"))
    for name, options in {"a": f"-c 2 {mono}", "b": f"-c 2 -t 0.5:1 {call}"}.items():
        append_line(settings["train"] / "wav.scp", f"{name} sph2pipe -f wav -p {options} |")
    append_line(settings["train"] / "wav.scp", f"c sph2pipe -t 1:99 {mono} |")
    write_lines(settings["train"] / "utt2spk", *(f"{name} NA" for name in "abcde"))
    expected = [mono_audio, side_b[4000:8000], mono_audio[8000:], mono_audio, side_b]
    for source, samples in zip(get_training_sources(settings), expected, strict=True):
        np.testing.assert_array_equal(read_audio(source)[0], samples)

    write_lines(settings["train"] / "segments", "a b 0.25 -1", "b c 0.25 0.5", "c e 1 1.5")
    write_lines(settings["train"] / "utt2spk", *(f"{name} NA" for name in "abc"))
    expected = [side_b[6000:8000], mono_audio[10_000:12_000], side_b[8000:12_000]]
    for source, samples in zip(get_training_sources(settings), expected, strict=True):
        np.testing.assert_array_equal(read_audio(source)[0], samples)


@pytest.mark.parametrize("text", [False, True])
def test_read_features_applies_vad_scp(text, tmp_path):
    settings = user_corpora.write_kaldi_corpus(tmp_path, features=True)
    frames = dict(kaldiio.load_ark(f"{settings['train']}.ark"))

    def read_with_vad(length, names):
        vad = dict.fromkeys(names, np.arange(length, dtype="f") % 2)
        scp = str(settings["train"] / "vad.scp")
        kaldiio.save_ark(str(tmp_path / "vad.ark"), vad, scp=scp, text=text)
        return read_features(get_training_sources(settings)[0])

    np.testing.assert_allclose(read_with_vad(200, frames), frames["1e5-0"][1::2], rtol=1e-6)
    with pytest.raises(InputError, match=r"vad\.ark.*150 decisions for the 200 frames"):
        read_with_vad(150, frames)
    with pytest.raises(InputError, match=r"vad\.scp lacks 8 utterances"):
        read_with_vad(200, ["NA-0"])


def test_prepare_multiple_training_directories_and_sre08_conditions(settings, tmp_path):
    other = write_recording(tmp_path / "other.wav", "x")
    write_lines(tmp_path / "more/wav.scp", f"NA-0 {other}", f"NA-1 {tmp_path}/NA-1.wav")
    write_lines(tmp_path / "more/utt2spk", "NA-0 x", "NA-1 NA")
    write_lines(settings["trials"], "Ann Ann-2 target N Y", "Ann ann-2 nontarget Y Y")
    corpus = prepare("kaldi", **settings | {"train": [settings["train"], tmp_path / "more"]})
    training = corpus.recordings.query("ubm").set_index("recording")
    assert (len(training), training.loc["train2:NA-0", "speaker"]) == (10, "x")
    assert corpus.trials["condition1"].tolist() == ["N", "Y"]


def test_prepare_commands_require_allow_commands(settings, tmp_path):
    write_lines(settings["train"] / "wav.scp", f"a touch {tmp_path}/ran |")
    write_lines(settings["train"] / "utt2spk", "a NA")
    with pytest.raises(InputError, match=r"wav\.scp, line 1.*corpus\.allow_commands=true"):
        prepare("kaldi", **settings)
    recordings = prepare("kaldi", **settings, allow_commands=True).recordings
    assert recordings.query("ubm")["kind"].tolist() == ["command"]
    assert not (tmp_path / "ran").exists()


def test_prepare_segments_relative_paths_and_id_collision(settings, tmp_path):
    write_lines(settings["train"] / "wav.scp", "call sph2pipe -c 2 NA-0.wav |")
    write_lines(settings["train"] / "segments", "Ann-2 call 0.5 1.25", "u call 1.25 -1")
    write_lines(settings["train"] / "utt2spk", "u NA", "Ann-2 no")
    training = prepare("kaldi", **settings).recordings.query("ubm").fillna({"end": 0})
    assert training[["recording", "path", "channel", "start", "end"]].values.tolist() == [
        ["train:Ann-2", str(tmp_path / "NA-0.wav"), 1, 0.5, 1.25],
        ["u", str(tmp_path / "NA-0.wav"), 1, 1.25, 0],
    ]


def test_prepare_development_trials_with_utterance_models(settings, tmp_path):
    dev = write_lines(tmp_path / "dev", "1 Ann-0 Ann-2", "0 Ann-0 ann-2")
    corpus = prepare("kaldi", **settings, dev_trials=dev)
    assert corpus.enrolments.query("set == @corpus.development")["recording"].tolist() == ["Ann-0"]


@pytest.mark.parametrize(
    ("file", "line", "message"),
    [
        ("trials", "Bob Ann-2 target", "trials, line 19.*neither a speaker"),
        ("trials", "Ann Bob-2 target", "trials, line 19.*not an utterance"),
        ("train/utt2spk", "gone NA", r"utt2spk, line 10.*wav\.scp lacks"),
        ("train/utt2spk", "NA-0 no", "utt2spk, line 1.*differing lines.*lines 10"),
        ("train/wav.scp", "new /x.wav", r"utt2spk lacks 1 utterances of wav\.scp: new"),
        ("train/wav.scp", "alone", r"wav\.scp, line 10.*too few fields"),
        ("train/segments", "u NA-0 2.0 1.0", "segments, line 1.*end after the start"),
        ("train/segments", "u gone 0 1", r"segments, line 1.*wav\.scp lacks"),
        ("train/spk2gender", "NA x", "spk2gender, line 1.*m or f"),
    ],
)
def test_prepare_reports_invalid_line(file, line, message, settings, tmp_path):
    append_line(tmp_path / file, line)
    with pytest.raises(InputError, match=message):
        prepare("kaldi", **settings)


def test_prepare_reads_features_and_rejects_feature_commands(tmp_path):
    settings = user_corpora.write_kaldi_corpus(tmp_path, features=True)
    assert set(prepare("kaldi", **settings).recordings["kind"]) == {"features"}
    append_line(settings["test"] / "feats.scp", "u copy-feats a b |")
    with pytest.raises(InputError, match=r"feats\.scp, line 7.*never run"):
        prepare("kaldi", **settings, allow_commands=True)


def test_prepare_unset_path_reports_key(settings):
    with pytest.raises(InputError, match=r"Set corpus\.enrol"):
        prepare("kaldi", **settings | {"enrol": None})
