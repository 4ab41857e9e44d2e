import shutil
import subprocess
import sys
from copy import deepcopy
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import soundfile

from sre.cache.shards import ShardIndex
from sre.cli import execute_command
from sre.corpora import synthetic
from sre.data.corpus import Corpus
from sre.errors import InputError, format_error
from sre.experiment.run import RunRecord
from sre.frontend import vad
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.utils.hashing import hash_bytes

SIZE_OVERRIDES = ["ubm.size=8", "rank=3", "resamples=100"]
SYSTEM_OVERRIDES = ["systems=[eigenchannel]", "norms=[none]"]


def from_tables(directory: Path, development: str | None = "dev"):
    """A user's prepare() that reads three CSV files, which a test may edit."""
    tables = (
        pd.read_csv(directory / f"{name}.csv") for name in ("recordings", "enrolments", "trials")
    )
    corpus = Corpus(*tables, development=development)
    corpus.recordings["path"] = [directory / name for name in corpus.recordings["path"]]
    return corpus


class ExperimentRunner:
    """Runs `sre run` on a private copy of a small corpus, with a private output root.

    After each command, `record` is its RunRecord (None unless it was one successful run), `error`
    is the exception that it reported, if any, and `stdout` and `log` are its output.
    """

    flags = ("--verbose",)

    def __init__(self, root, capsys):
        self.data_directory = root / "data"
        self.exp = root / "exp"
        self.capsys = capsys
        self.record = None
        self.error = None
        self.recipe = root / "study.yaml"
        self.recipe.write_text(
            "based_on: demo\n"
            f"corpus: {{name: mine, prepare: '{__name__}:from_tables', "
            f"directory: '{self.data_directory}'}}\n"
        )

    def build_arguments(self, *settings):
        return [
            "run",
            f"recipe={self.recipe}",
            f"exp={self.exp}",
            "name=x",
            *SIZE_OVERRIDES,
            *SYSTEM_OVERRIDES,
            *settings,
        ]

    def run(self, *settings):
        """Return the output directory, or None if the command stops before stage 8."""
        result = self._execute(settings)
        if self.error:
            raise self.error
        return self.record.directory if self.record else result

    def run_expecting_error(self, *settings):
        """Return the log of a command that must fail, followed by its error message."""
        self._execute(settings)
        assert self.error, self.log
        self.log += f"sre: {format_error(self.error)}\n"
        assert "Traceback" not in self.log
        return self.log

    def _execute(self, settings):
        self.capsys.readouterr()
        # SIZE_OVERRIDES apply to every run, including those whose systems have no UBM or rank.
        exempt_keys = {size.partition("=")[0] for size in SIZE_OVERRIDES}
        exempt_keys -= {str(setting).partition("=")[0] for setting in settings}
        ignores_override = ExperimentConfig.ignores_override

        def ignores_unless_exempt(config, key):
            return key not in exempt_keys and ignores_override(config, key)

        result = self.error = None
        try:
            with patch.object(ExperimentConfig, "ignores_override", ignores_unless_exempt):
                result = execute_command([*self.build_arguments(*settings), *self.flags])
        except (InputError, OSError, MemoryError) as error:
            self.error = error
        self.record = result if isinstance(result, RunRecord) else None
        self.stdout, self.log = self.capsys.readouterr()
        return result

    def start_process(self, *settings, **options):
        """Start the command in a subprocess, and return its Popen."""
        command = [sys.executable, "-m", "sre", *self.build_arguments(*settings)]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, start_new_session=True, **pipes, **options)

    def get_computed_stages(self):
        """Return the names of the stages in which the last run had a cache miss."""
        return {str(stage) for stage, counts in self.record.step_counts.items() if counts.computed}

    def read_shard_locations(self, stage):
        """Return {(directory name, key): ShardLocation} for the cached matrices of `stage`."""
        indexes = [ShardIndex.read(path.parent) for path in self.exp.glob(f"store/{stage}/*/index")]
        return {
            (index.directory.name, record["key"]): record["place"].tolist()
            for index in indexes
            for record in index.records
        }

    def count_shard_bytes(self):
        return sum(path.stat().st_size for path in self.exp.glob("store/*/*/*.shard"))

    def read_table(self, name):
        return pd.read_csv(self.data_directory / f"{name}.csv")

    def edit_table(self, name, change):
        change(self.read_table(name)).to_csv(self.data_directory / f"{name}.csv", index=False)

    def get_audio_path(self, name):
        return self.data_directory / f"{name}.wav"

    def rewrite_audio(self, name, change):
        samples, rate = soundfile.read(self.get_audio_path(name))
        soundfile.write(self.get_audio_path(name), change(samples), rate, subtype="FLOAT")


def read_experiment_scores(directory, kind="scores"):
    """Return {(set, system.norm, model, test): score}."""
    assert any(directory.glob(f"{kind}/*/*.*.txt"))
    return {
        (path.parent.name, path.stem, *line.split()[:2]): float(line.split()[-1])
        for path in sorted(directory.glob(f"{kind}/*/*.*.txt"))
        for line in path.read_text().splitlines()
    }


def assert_same_scores(actual, expected, tolerance=1e-4):
    assert expected
    assert actual.keys() == expected.keys()
    np.testing.assert_allclose(
        [actual[k] for k in expected], list(expected.values()), tolerance, tolerance
    )


@pytest.fixture(scope="session")
def synthetic_corpus_directory(tmp_path_factory):
    corpus = synthetic.prepare(tmp_path_factory.mktemp("voices"), 12, 6, 4, 3, "remove")
    directory = Path(corpus.recordings["path"][0]).parent
    corpus.recordings["path"] = corpus.recordings["recording"] + ".wav"
    for name in ("recordings", "enrolments", "trials"):
        getattr(corpus, name).to_csv(directory / f"{name}.csv", index=False)
    return directory


@pytest.fixture(scope="session")
def memoised_vad():
    """`detect_voice_activity`, computed once for the recordings that many tests share."""
    results = {}

    def detect_voice_activity(samples, rate):
        key = hash_bytes(np.ascontiguousarray(samples).data), samples.dtype, rate
        if key not in results:
            results[key] = vad.detect_voice_activity(samples, rate)
        return deepcopy(results[key])

    return detect_voice_activity


@pytest.fixture
def plotting_runner(synthetic_corpus_directory, memoised_vad, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sre.frontend.base.detect_voice_activity", memoised_vad)
    shutil.copytree(synthetic_corpus_directory, tmp_path / "data")
    return ExperimentRunner(tmp_path, capsys)


@pytest.fixture
def runner(plotting_runner, monkeypatch):
    """A runner that records plots without rendering them, which takes most of a run's time."""
    plotting_runner.plots = []

    def record_plot(plot, formats="a"):
        plotting_runner.plots.append(plot)
        return [b""] * len(formats)

    monkeypatch.setattr("sre.report.plots.render_plot", record_plot)
    return plotting_runner
