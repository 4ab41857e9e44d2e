"""Mixed bandwidths, duplicated sessions, a model's training audio and unread overrides."""

import shutil

import numpy as np
import pandas as pd
import pytest

import sre
from sre.config.overrides import parse_request
from sre.config.search_path import ConfigSearchPath
from sre.experiment.configure import compose_experiment
from sre.pipeline.definition.experiment import check_overrides
from tests.experiment.conftest import assert_same_scores, read_experiment_scores
from tests.experiment.test_audio_content import append_row, convert_to_wideband, copy_as_flac


def test_assign_bands_narrowband_files_leave_wideband_scores_unchanged(runner):
    names = runner.read_table("recordings")["recording"]
    narrowband = set(names[names.str.match(r"(dev|eval)\d+-3|eval000-0|background000")])
    convert_to_wideband(runner, set(names) - narrowband)
    settings = "features=wideband", "systems=[cosine]", "norms=[none,zt,as]"
    directory = runner.run(*settings)
    scores = read_experiment_scores(directory)
    llrs = read_experiment_scores(directory, "llrs")
    breakdown = pd.read_csv(directory / "breakdown.csv").query("column == 'bandwidth'")
    assert set(breakdown["value"]) == {"narrowband", "wideband"}
    assert sre.open(directory).features("eval001-2").size
    sre.export(directory, runner.exp / "model.sre")

    runner.edit_table(
        "trials", lambda t: t[~t["test"].isin(narrowband) & ~t["model"].isin(narrowband)]
    )
    runner.edit_table("enrolments", lambda t: t[~t["recording"].isin(narrowband)])
    runner.edit_table("recordings", lambda t: t[~t["recording"].isin(narrowband)])
    directory = runner.run(*settings, "band=wide")
    expected = read_experiment_scores(directory)
    assert len(expected) < len(scores)
    assert_same_scores({key: scores[key] for key in expected}, expected)
    assert_same_scores(
        {key: llrs[key] for key in expected}, read_experiment_scores(directory, "llrs"), 1e-2
    )


def test_assign_bands_wide_upsamples_narrowband_audio(runner):
    runner.run("features=wideband", "band=wide", "--stop-stage", "1")
    assert "MFCC at 16000 Hz" in runner.log
    assert "MFCC at 8000 Hz" not in runner.log


def write_speaker_directories(runner, prefix):
    root = runner.data_directory / "speakers"
    for row in runner.read_table("recordings").itertuples():
        if row.speaker.startswith(prefix):
            session = root / row.speaker / f"session{int(row.recording[-1]) // 2}"
            session.mkdir(parents=True, exist_ok=True)
            shutil.copy(runner.get_audio_path(row.recording), session)
    return root


@pytest.mark.parametrize("copy", [shutil.copy, copy_as_flac])
def test_prepare_copied_session_adds_no_same_session_trial(runner, copy):
    root = write_speaker_directories(runner, ("dev", "eval"))
    for session in list(root.glob("*/session0")):
        (session.parent / "session0b").mkdir()
        for path in session.iterdir():
            copy(path, session.parent / "session0b" / path.name)
    scores = read_experiment_scores(runner.run("corpus=folder", f"corpus.root={root}"))
    trials = [(model.split("/"), test.split("/")) for *_, model, test in scores]
    targets = [(model, test) for model, test in trials if model[0] == test[0]]
    assert targets
    assert all("session1" in (model[1], test[1]) for model, test in targets)
    assert len({(model[2], test[2]) for model, test in trials}) == len(trials)


def test_prepare_duplicate_test_recording_counts_once(runner):
    expected = read_experiment_scores(runner.run())
    shutil.copy(runner.get_audio_path("eval000-2"), runner.get_audio_path("other"))
    append_row(
        runner, "recordings", recording="other", path="other.wav", speaker="eval000", sex="m"
    )
    append_row(runner, "trials", set="eval", model="eval000-0", test="other", target=True)
    assert read_experiment_scores(runner.run()) == expected


def test_count_trained_recordings_detects_files_of_training_spans(runner):
    runner.edit_table("recordings", lambda t: t.assign(end=np.where(t["ubm"], 2.5, None)))
    model = runner.run()
    root = write_speaker_directories(runner, "background")
    directory = runner.run(f"model={model}", "corpus=folder", f"corpus.root={root}", "name=y")
    assert sre.read_results(directory)["overlap"].all()
    assert ", held out" not in (directory / "results.md").read_text()


def test_apply_conditions_degrades_adaptation_audio(runner):
    from sre.engine.threads import open_threads
    from sre.pipeline.plan import Plan
    from sre.pipeline.recordings import RecordingReader
    from sre.pipeline.stages.prepare import prepare_protocol, read_corpus
    from sre.pipeline.stages.subspace import TrainingStep

    runner.edit_table("recordings", lambda t: t.assign(adaptation=t["ubm"]))
    keys = []
    for condition in ("condition.snr=null", "condition.snr=10"):
        arguments = [
            *runner.build_arguments(condition)[1:],
            "systems=[ivector]",
            "system.ivector={adapt:corpus,rank:5}",
        ]
        experiment = compose_experiment(
            parse_request(arguments, False, ConfigSearchPath()).expand_runs()[0], ConfigSearchPath()
        )
        with open_threads() as mapper:
            protocol = prepare_protocol(
                experiment, read_corpus(experiment), RecordingReader(runner.exp, mapper, 0)
            )
            plan = Plan(experiment, protocol, runner.exp)
        keys.append({step.key for step in plan.steps.values() if isinstance(step, TrainingStep)})
    assert keys[0] != keys[1]


def check_command(command):
    search_path = ConfigSearchPath()
    request = parse_request(command.split(), True, search_path)
    runs = request.expand_runs()
    check_overrides(
        runs[0], [compose_experiment(run, search_path) for run in runs], request.swept_keys
    )


@pytest.mark.parametrize(
    "command",
    [
        "systems=network rank=0,20",
        "systems=network ubm.size=8",
        "systems=network features=mfcc",
        "systems=cosine norms=none cohort.size=9",
        "systems=cosine norms=t cohort.top=9",
        "systems=cosine system.jfa.iterations=3",
        "systems=cosine system.cosine.rank=3 rank=5",
        "systems=ivector rank=5",
        "model=model.sre rank=0,20",
    ],
)
def test_check_overrides_rejects_unread_key(command):
    with pytest.raises(sre.InputError, match=command.split()[-1].partition("=")[0]):
        check_command(command)


@pytest.mark.parametrize(
    "command",
    [
        "systems=network,cosine rank=20",
        "recipe=neural rank=10 simulated_calls=0 band=wide",
        "recipe=best ~features.telephone cohort.top=9 ubm=sharp",
        "recipe=best systems=cosine_lfcc system.cosine.iterations=3",
        "systems=svm norms=none cohort.size=9",
    ],
)
def test_check_overrides_accepts_read_key(command):
    check_command(command)


def test_run_rejects_unread_key_before_any_work(runner):
    runner.run_expecting_error("-m", "systems=gmm_ubm", "rank=0,20")
    runner.run_expecting_error("systems=gmm_ubm", "rank=20")
    with pytest.raises(sre.InputError):
        sre.run(systems="gmm_ubm", rank=20, exp=runner.exp)
    assert not runner.exp.exists()
