"""Automatic names of experiment directories."""

import pytest

from sre.config.overrides import parse_request
from sre.config.search_path import ConfigSearchPath
from sre.experiment.storage.directory import open_experiment_writer
from sre.experiment.storage.naming import MAX_NAME_LENGTH, build_directory_names

LIBRISPEECH = "corpus=librispeech corpus.root=/data/librispeech-mini"


def build_names(command, prefix=None):
    request = parse_request(command.split(), bool(prefix), ConfigSearchPath())
    return build_directory_names(list(request.choices.values()), prefix)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("recipe=best jobs=2 engine.queue=sge exp=/tmp/exp", "default"),
        ("ubm.size=64 rank=20", "rank-20_ubm.size-64"),
        ("corpus=folder corpus.root=/data/My_Voices/", "my_voices"),
        ("corpus=folder corpus.root=..", "folder"),
        ("condition.snr=-5 systems=cosine,jfa", "cosine-jfa_snr-minus5"),
        ("condition.snr=null system.jfa.iterations=3", "snr-null_jfa.iterations-3"),
        ("~features.telephone", "no-features.telephone"),
        (f"{LIBRISPEECH} norms=none rank=0 systems=svm", "librispeech-mini_svm_norms-none_rank-0"),
    ],
)
def test_name_lists_settings(command, expected):
    assert build_names(command)[0] == expected


def test_long_name_omits_settings_and_ends_with_their_hash():
    command = f"{LIBRISPEECH} systems=eigenchannel,svm,jfa compensation=feature"
    names = [build_names(f"{command} norms={norm}")[0] for norm in ("z", "t")]
    assert [name[:-4] for name in names] == 2 * ["librispeech-mini_compensation-feature_"]
    assert names[0] != names[1]
    assert build_names(f"norms=z {command}")[0] == names[0]


def test_long_sweep_name_keeps_swept_key():
    name, _ = build_names(f"{LIBRISPEECH} relevance=10 training=decoupled norms=z,t", "sweep")
    assert name[:-4] == "sweep_librispeech-mini_norms-z-t_"


def test_multibyte_name_fits_file_system(tmp_path):
    name, legacy_name = build_names(f"corpus.root=/data/{'声' * 84} {'k' * 60}=1")
    assert len(name) <= MAX_NAME_LENGTH
    with open_experiment_writer(tmp_path / name, {}, tmp_path / "store", legacy_name) as writer:
        writer.write("results.csv", "")
        writer.commit("key")
    assert (tmp_path / name / "results.csv").exists()


@pytest.fixture
def unnamed_runner(runner):
    build_arguments = runner.build_arguments
    runner.build_arguments = lambda *settings: [
        word for word in build_arguments(*settings) if word != "name=x"
    ]
    return runner


def test_run_finds_experiment_under_legacy_name(unnamed_runner):
    directory = unnamed_runner.run()
    assert directory.name[:-4] == "rank-3_resamples-100_ubm.size-8_"
    legacy_name = "norms-none_rank-3_resamples-100_systems-eigenchannel_ubm.size-8"
    legacy_directory = directory.rename(directory.with_name(legacy_name))
    assert unnamed_runner.run() == legacy_directory
    assert not unnamed_runner.get_computed_stages()
    assert not directory.exists()


def test_sweep_finds_summary_under_legacy_name(unnamed_runner):
    directory = unnamed_runner.run("-m", "rank=1,2")
    assert directory.name[:-4] == "sweep_rank-1-2_resamples-100_ubm.size-8_"
    legacy_name = "sweep_norms-none_rank-1-2_resamples-100_systems-eigenchannel_ubm.size-8"
    legacy_directory = directory.rename(directory.with_name(legacy_name))
    assert unnamed_runner.run("-m", "rank=1,2") == legacy_directory
    assert not directory.exists()


def test_different_configs_never_share_directory(tmp_path):
    def write_experiment(config, name, legacy_name=None):
        path = tmp_path / name
        with open_experiment_writer(path, config, tmp_path / "store", legacy_name) as writer:
            writer.write("results.csv", config)
            writer.commit("key")
        return writer.path.name

    assert [write_experiment(config, "long") for config in "ab"] == ["long", "long-2"]
    names = [write_experiment(config, "short", "long") for config in "dcbadc"]
    assert names == ["short", "short-2", "long-2", "long", "short", "short-2"]
