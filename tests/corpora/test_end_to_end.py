import json

import kaldiio
import numpy as np
import pandas as pd
import pytest
import soundfile

import sre
from sre.augmentation.crop import SilenceTrimming
from sre.cli import main
from sre.frontend.vad import detect_voice_activity
from tests.corpora import discs, user_corpora
from tests.corpora.helpers import write_lines, write_recording

pytestmark = pytest.mark.slow

TINY = ["ubm.size=4", "rank=2", "systems=[gmm_ubm,eigenchannel]", "norms=[none]", "jobs=1"]


@pytest.fixture
def run_command(tmp_path):
    def run_command(corpus, settings, *extra_overrides):
        overrides = [
            *(f"corpus.{key}={value}" for key, value in settings.items()),
            *extra_overrides,
        ]
        arguments = {word.partition("=")[0]: word for word in [*TINY, *overrides]}.values()
        return main(["run", f"corpus={corpus}", f"exp={tmp_path}/exp", "name=x", *arguments])

    return run_command


@pytest.fixture
def run_and_count(run_command, tmp_path):
    """Run an experiment, check its EER, and return each set's target and non-target counts."""

    def run_and_count(corpus, settings):
        assert run_command(corpus, settings) == 0
        results = pd.read_csv(tmp_path / "exp/demo/x/results.csv").query("system == 'gmm_ubm'")
        assert (results["eer"] < 0.35).all()
        return {row.set: (row.targets, row.nontargets) for row in results.itertuples()}

    return run_and_count


@pytest.mark.parametrize("layout", range(3))
def test_nist0506(layout, run_and_count, tmp_path):
    assert run_and_count("nist0506", discs.write_nist0506(tmp_path, layout)) == {
        "det7": (5, 10),
        "det3": (6, 9),
    }


@pytest.mark.parametrize("layout", range(4))
def test_nist2001(layout, run_and_count, tmp_path):
    assert run_and_count("nist2001", discs.write_nist2001(tmp_path, layout)) == {"eval": (12, 24)}


@pytest.mark.parametrize("features", [False, True])
def test_kaldi(features, run_and_count, tmp_path):
    assert run_and_count("kaldi", user_corpora.write_kaldi_corpus(tmp_path, features)) == {
        "eval": (6, 12)
    }


def test_directory_corpus_scores_are_readable_by_eval(run_and_count, tmp_path, capsys):
    assert run_and_count(
        "folder", {"root": user_corpora.write_directory_corpus(tmp_path / "voices")}
    ) == {"eval": (18, 54)}
    scores = tmp_path / "exp/demo/x/scores/eval"
    capsys.readouterr()
    assert main(["eval", f"{scores}/gmm_ubm.none.txt", f"{scores}/trials.txt", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["targets"] == 18


def test_run_reports_all_invalid_recordings(run_command, tmp_path, capsys):
    settings = user_corpora.write_kaldi_corpus(tmp_path)
    (tmp_path / "NA-1.wav").write_bytes((tmp_path / "NA-1.wav").read_bytes()[:9000])
    write_recording(tmp_path / "ann-3.wav", "ann", "bob")
    assert run_command("kaldi", settings) != 0
    title, truncated, stereo = capsys.readouterr().err.splitlines()[-3:]
    assert "2 recordings cannot be read" in title
    assert all(
        part in truncated for part in ("Recording NA-1", f"{tmp_path}/NA-1.wav", "truncated")
    )
    assert "ann-3.wav" in stereo and "corpus.channel=A or B" in stereo


def test_kaldi_archived_audio_and_quoted_ids(run_and_count, tmp_path, capsys):
    settings = user_corpora.write_kaldi_corpus(tmp_path)
    waves = {
        f'"{p.stem}': soundfile.read(p, dtype="int16")[::-1] for p in tmp_path.glob("*[23].wav")
    }
    kaldiio.save_ark(str(tmp_path / "w.ark"), waves, scp=str(settings["test"] / "wav.scp"))
    lines = settings["trials"].read_text().splitlines()
    write_lines(settings["trials"], *(line.replace(" ", ' "', 1) for line in lines))
    assert run_and_count("kaldi", settings) == {"eval": (6, 12)}
    assert '"Ann-2' in set(sre.open(tmp_path / "exp/demo/x").scores()["test"])
    scores = tmp_path / "exp/demo/x/scores/eval"
    capsys.readouterr()
    assert main(["eval", f"{scores}/gmm_ubm.none.txt", f"{scores}/trials.txt", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["targets"] == 6


def test_submission_requires_sexes_before_reading_audio(run_command, tmp_path, capsys):
    assert run_command("kaldi", user_corpora.write_kaldi_corpus(tmp_path), "submission=sre04") != 0
    assert "sex" in capsys.readouterr().err and not (tmp_path / "exp/store/contents").exists()


def test_kenny2004_trims_only_training_sides(run_command, tmp_path):
    roots = discs.write_nist2001(tmp_path)
    for path in [*tmp_path.glob("swb/*.sph"), tmp_path / "01/test/male/mzaa.sph"]:
        samples, rate = soundfile.read(path)
        soundfile.write(path, np.r_[samples, 0 * samples], rate, format="NIST", subtype="ULAW")
    settings = "recipe=kenny2004", "submission=sre04", "norms=[t]"
    assert run_command("nist2001", roots, *settings) == 0
    result = sre.open(directory := tmp_path / "exp/kenny2004/x")
    assert len(result.features("sw_40001_a")) < 280 < 395 < len(result.features("mzaa"))
    submission = (directory / "submission/eval/gmm_ubm.t.txt").read_text()
    assert submission.startswith("1side n 1side m 5900 mzaa ")


def test_silence_trimming_retains_speech_and_silence_fraction(librispeech_clips, rng):
    for speech in librispeech_clips[:4]:
        pause = rng.normal(0, 1e-4, 80_000).astype("f")
        side = np.r_[pause, speech[:80_000], pause, speech[80_000:], pause]
        trimmed = SilenceTrimming(silence_fraction=0.25)(side, 16_000, rng)
        assert np.sum(trimmed**2) > 0.99 * np.sum(side**2)
        speech_length = detect_voice_activity(side, 16_000).speech_mask.mean() * len(side)
        assert speech_length / len(trimmed) == pytest.approx(0.75, abs=0.01)
