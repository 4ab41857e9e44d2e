"""One-file plug-ins: discovery, validation, caching, export and provenance."""

import json
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

import sre
from sre.cli import main
from sre.config.overrides import parse_request
from sre.config.search_path import ConfigSearchPath
from sre.engine.plugins import resolve_reference
from sre.experiment.configure import compose_experiment
from sre.experiment.storage.provenance import read_commit
from sre.frontend.base import Waveform
from sre.frontend.embedding import resolve_embeddings
from sre.io import packed_files
from sre.io.checksums import hash_file, hash_path, locate_path
from sre.pipeline.definition.plugin_shapes import check_plugin_shapes
from tests.conftest import PROJECT_ROOT
from tests.experiment.conftest import assert_same_scores, read_experiment_scores

EXTRACTOR = """
from functools import cached_property
from pathlib import Path
import numpy as np
import sre
calls = []
class Spectrum(sre.EmbeddingExtractor):
    sample_rate: int = 8000
    checkpoint: Path
    @cached_property
    def projection(self):
        calls.append("load")
        return np.load(self.checkpoint)
    def extract_embedding(self, samples):
        calls.append(len(samples))
        powers = np.abs(np.fft.rfft(samples[: len(samples) // 64 * 64].reshape(-1, 64))) ** 2
        samples[:] = 0
        return np.log(powers.mean(axis=0) + 1e-9) @ self.projection
"""
PROBE_CALL_COUNT = 2
HEADER = (
    "import numpy as np, sre\nfrom sre.frontend.base import FrontEnd\n"
    "from sre.scores.norms import Norm\nfrom sre.systems.base import System\n"
)
EXTRACTOR_CLASS = "class Mine(sre.EmbeddingExtractor):\n    "
VALID_METHOD = "def extract_embedding(self, samples): return np.ones(3)\n    "
SELECTIONS = {"system": "systems", "normalisation": "norms"}


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def compose_config(directory, *arguments):
    search_path = ConfigSearchPath([directory])
    [overrides] = parse_request(arguments, False, search_path).expand_runs()
    return compose_experiment(overrides, search_path)


@pytest.fixture
def plugin(tmp_path, rng, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("best.npy", rng.normal(size=(33, 12)))
    write_file(tmp_path / "local/system/unused.py", "import an_absent_library")
    return write_file(tmp_path / "local/system/spectrum.py", EXTRACTOR)


SETTINGS = "systems=spectrum", "system.spectrum.checkpoint=best.npy"


def test_extractor_embeds_recordings_once_per_checkpoint(runner, plugin):
    calls = resolve_reference(f"{plugin}:calls", "calls")
    settings = *SETTINGS, "system.spectrum.scoring=plda", "norms=[none,as]", "jobs=2"
    directory = runner.run(*settings)
    assert calls.count("load") == 1
    assert len(calls) == 1 + PROBE_CALL_COUNT + len(sre.open(directory).recordings)
    samples, _ = soundfile.read(runner.get_audio_path("eval000-0"), dtype="float32")
    cls = resolve_reference(f"{plugin}:Spectrum", "class")
    expected = cls(checkpoint="best.npy").extract_embedding(samples)
    np.testing.assert_allclose(sre.open(directory).vectors("eval000-0"), expected, rtol=1e-5)
    calls.clear()
    shutil.copy("best.npy", "copy.npy")
    runner.run(*SETTINGS, "system.spectrum.checkpoint=copy.npy", "--stop-stage=1")
    assert len(calls) == 1 + PROBE_CALL_COUNT
    np.save("best.npy", 2 * np.load("best.npy"))
    runner.run(*SETTINGS, "--stop-stage=1")
    assert runner.get_computed_stages() == {"features"}
    assert calls.count("load") == 2


def test_export_and_config_work_elsewhere(runner, plugin, tmp_path, monkeypatch, capsys):
    directory = runner.run(*SETTINGS, "system.spectrum.centre=true")
    expected = read_experiment_scores(directory)
    checksums = hash_file(plugin), hash_file(Path("best.npy"))
    Path("colleague").mkdir()
    for name in ("local", "best.npy"):
        shutil.move(name, "colleague")
    monkeypatch.chdir("colleague")
    repeated = compose_config(Path(), f"recipe={directory}/config.yaml")
    assert repeated.systems["spectrum"].front_end.load().checkpoint == Path("best.npy")

    Path("best.npy").unlink()
    monkeypatch.setattr("sre.inference.development_sample.DevelopmentSample.from_dict", reject)
    sre.export(directory, "model.sre")
    text = zipfile.ZipFile("model.sre").read("model.json").decode()
    assert str(tmp_path) not in text
    provenance = json.loads(text)["provenance"]
    assert provenance["plugins"].count({"name": "spectrum.py", "checksum": checksums[0]}) == 1
    assert provenance["checkpoints"] == [{"name": "best.npy", "checksum": checksums[1]}]
    assert provenance["recipe"]["system"]["spectrum"]["centre"] is True
    assert provenance["versions"]["numpy"] == np.__version__
    assert provenance["versions"]["ffmpeg"]
    eers = [row["eer"] for row in provenance["results"]]
    assert eers == pytest.approx(sre.read_results(directory)["eer"].tolist())

    assert_same_scores(read_experiment_scores(runner.run("model=model.sre", SETTINGS[0])), expected)
    assert "differs from the version" not in runner.log
    Path("local/system/spectrum.py").write_text(EXTRACTOR + "# edited\n")
    enrolment, test = (runner.get_audio_path(f"eval000-{take}") for take in (0, 2))
    arguments = "verify", "model.sre", f"--enrol={enrolment}", f"--test={test}", "--json"
    assert main([*arguments, "--config-dir=local"]) == 0
    output, log = capsys.readouterr()
    [score] = (score for key, score in expected.items() if key[2:] == ("eval000-0", "eval000-2"))
    assert json.loads(output)["score"] == pytest.approx(score, abs=1e-4)
    assert "differs from the version" in log


def reject(description):
    raise sre.InputError("Calibration is skipped, for speed.")


def test_pickled_extractor_restores_exported_files_on_a_worker(plugin, synthetic_speech):
    cls = resolve_reference(f"{plugin}:Spectrum", "class")
    original = cls(checkpoint="best.npy").load()
    expected = original.extract_speech(synthetic_speech, 16_000).embedding
    assert len(pickle.dumps(original)) < np.load("best.npy").nbytes
    weights = original.get_weights()
    [path] = packed_files.unpack_files(weights).values()
    task = pickle.dumps(cls(checkpoint=path).load(weights))
    shutil.rmtree(path.parent)
    actual = pickle.loads(task).extract_speech(synthetic_speech, 16_000).embedding
    np.testing.assert_array_equal(actual, expected)


def test_checkpoint_that_changes_before_loading_is_rejected(plugin, synthetic_speech):
    extractor = resolve_reference(f"{plugin}:Spectrum", "class")(checkpoint="best.npy").load()
    np.save("best.npy", 2 * np.load("best.npy"))
    with pytest.raises(sre.InputError, match="changed during this run"):
        extractor.extract_speech(synthetic_speech, 16_000)


def test_resolve_embeddings_batches_in_order(synthetic_speech, monkeypatch):
    batch_sizes = []
    warnings = []
    monkeypatch.setattr("sre.utils.logging.log.warning", warnings.append)

    class Duration(sre.EmbeddingExtractor):
        batch_seconds = 6

        def extract_embedding(self, samples):
            return np.array([len(samples) / self.sample_rate, self.device == "cuda:1"])

        def extract_embeddings(self, batch):
            batch_sizes.append(len(batch))
            return [self.extract_embedding(samples)[::-1] for samples in batch]

    extractor = Duration().to_gpu(1)
    extractor.get_loaded_instance()
    assert "differs from extract_embedding" in warnings[0]
    inputs = [synthetic_speech[: 16_000 * seconds] for seconds in (3, 4, 5)]
    inputs.insert(1, np.zeros(16_000, np.float32))
    matrices = (extractor.extract_matrix(Waveform(samples, 16_000), "x") for samples in inputs)
    outputs = [matrix.tolist() for matrix in resolve_embeddings(matrices)]
    assert outputs == [[[1, 3]], [], [[1, 4]], [[1, 5]]]
    assert batch_sizes == [2, 2, 1]


@pytest.mark.parametrize(
    ("group", "source", "message"),
    [
        ("system", "x = 1", "must define one subclass of"),
        ("system", "import an_absent_library", "Install the library"),
        ("system", EXTRACTOR_CLASS + "sample_rate = 8000", "name: type = default"),
        ("system", EXTRACTOR_CLASS + "pass", "Expected: def extract_embedding(self, samples)"),
        (
            "system",
            EXTRACTOR_CLASS + "def extract_embedding(self, samples, rate): pass",
            "defines extract_embedding(self, samples, rate). Expected: def extract_embedding(",
        ),
        (
            "system",
            EXTRACTOR_CLASS + "def extract_embedding(self, samples): return np.ones((1, 3))",
            "returned the shape (1, 3). Expected: an array of shape (D,)",
        ),
        (
            "system",
            EXTRACTOR_CLASS + "def extract_embedding(self, samples): return samples",
            "for every duration",
        ),
        (
            "system",
            EXTRACTOR_CLASS + VALID_METHOD + "def extract_embeddings(self, batch): return [1, 2]",
            "(2, D) for 2 recordings",
        ),
        ("system", EXTRACTOR_CLASS + VALID_METHOD + "scoring: int = 1", "declares scoring"),
        ("system", EXTRACTOR_CLASS + VALID_METHOD + "sample_rate: int", "sample_rate is missing"),
        ("system", EXTRACTOR_CLASS + VALID_METHOD + "def load(self): pass", "load overrides"),
        (
            "system",
            "from pathlib import Path\n"
            + EXTRACTOR_CLASS
            + VALID_METHOD
            + "file: Path = Path('no')",
            "does not exist. Correct the key file",
        ),
        ("system", "class Mine(System): pass", "def enrol(self, background, speakers)"),
        (
            "features",
            "class Mine(FrontEnd):\n    sample_rate: int = 8000\n"
            "    def frames(self, samples): return samples.reshape(-1, 80).T",
            "returned the shape (80, 400). Expected: an array of shape (T, F)",
        ),
        (
            "normalisation",
            "class Mine(Norm):\n    blocks = ('z',)\n"
            "    def apply(self, scores, z, t): return scores - z[:, :1]",
            "returned the shape (7, 7). Expected: an array of shape (7,)",
        ),
        ("corpus", "def prepare(): return {}", "returned a dict. Expected: sre.Corpus("),
    ],
)
def test_invalid_plugin_is_reported_with_expected_form(tmp_path, group, source, message):
    write_file(tmp_path / group / "mine.py", HEADER + source)
    with pytest.raises(sre.InputError) as caught:
        config = compose_config(tmp_path, f"{SELECTIONS.get(group, group)}=mine")
        check_plugin_shapes(config)
        config.load_corpus_function()[0]()
    assert message in str(caught.value)


def test_wrong_shape_stops_run_before_stage_0(runner, plugin):
    plugin.write_text(EXTRACTOR.replace("@ self.projection", "[None]"))
    log = runner.run_expecting_error(*SETTINGS)
    assert "(1, 33)" in log
    assert not runner.read_shard_locations("features")
    assert "Stage 0" not in log


def test_plugin_keys_come_from_fields_yaml_and_shared_keys(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("sre.utils.logging.log.warning", warnings.append)
    source = "from sre.systems.linear import Linear\nclass Mine(Linear):\n    gain: int = 1"
    write_file(tmp_path / "system/mine.py", source)
    write_file(tmp_path / "system/mine.yaml", "iterations: 2")
    write_file(tmp_path / "system/cosine.py", source)
    write_file(tmp_path / "corpus/own.py", "def prepare(root: str, count: int = 4): pass")
    settings = "systems=mine,cosine", "system.mine.gain=3", "rank=7", "corpus=own", "corpus.root=a"
    config = compose_config(tmp_path, *settings, "system.cosine.rank=1")
    spec = config.systems["mine"]
    assert (spec.system.gain, spec.rank, spec.trainers[0].iterations) == (3, 7, 2)
    assert not config.ignores_override("rank")
    assert config.load_corpus_function()[1] == {
        "root": "a",
        "count": 4,
        "metadata": None,
        "trials": None,
    }
    assert "cosine.py is not used" in warnings[0]


def test_config_yaml_keeps_a_name_that_a_validator_resolves(tmp_path):
    source = (
        "from pathlib import Path\nfrom pydantic import AfterValidator\n"
        "from typing import Annotated\n"
        f"{HEADER}{EXTRACTOR_CLASS}{VALID_METHOD}"
        "checkpoint: Annotated[Path, AfterValidator(lambda name: Path(__file__))]"
    )
    write_file(tmp_path / "system/mine.py", source)
    config = compose_config(tmp_path, "systems=mine", "system.mine.checkpoint=owner/model")
    assert config.as_recipe()["system"]["mine"]["checkpoint"] == "owner/model"


def test_front_end_combines_plugin_and_yaml(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path / "local/features/mine.py", HEADER + "class Mine(FrontEnd): pass")
    write_file(tmp_path / "local/features/mine.yaml", "sample_rate: 8000")
    front_end = sre.front_end("mine")
    assert (type(front_end).__name__, front_end.high_hz) == ("Mine", 3800)


def test_unpack_files_restores_directory_and_rejects_damage(tmp_path):
    write_file(tmp_path / "model/nested/weights", str(tmp_path))
    write_file(tmp_path / "model/empty", "")
    (tmp_path / "model/broken").symlink_to("absent")
    arrays = packed_files.pack_files([tmp_path / "model"])
    with pytest.raises(sre.InputError, match="damaged"):
        packed_files.unpack_files(arrays | {"file1": np.zeros(3, np.uint8)})
    [(checksum, path)] = packed_files.unpack_files(arrays).items()
    assert checksum == hash_path(path) == hash_path(tmp_path / "model")
    index = json.dumps({"a": ["b", {"../c": "file0"}]}).encode()
    with pytest.raises(sre.InputError, match="invalid file name"):
        packed_files.unpack_files(arrays | {"file_index": np.frombuffer(index, np.uint8)})


def test_locate_path_finds_copy_beside_model(tmp_path):
    copy = write_file(tmp_path / "gain", "1")
    assert locate_path(f"{tmp_path}/old/gain", hash_file(copy), [tmp_path], "model") == copy
    with pytest.raises(sre.InputError, match="is missing"):
        locate_path(f"{tmp_path}/old/gain", "0", [tmp_path], "model")


@pytest.mark.skipif(not shutil.which("git"), reason="needs Git")
def test_read_commit_marks_uncommitted_changes(tmp_path):
    def run_git(*arguments):
        options = "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.org"
        return subprocess.check_output(["git", *options, *arguments], text=True).strip()

    path = write_file(tmp_path / "mine.py", "")
    run_git("init", "-q")
    run_git("add", ".")
    run_git("commit", "-qm", "Add a plug-in", "--no-gpg-sign")
    assert read_commit(path) == run_git("rev-parse", "HEAD")
    assert read_commit(write_file(tmp_path / "untracked.py", "")) is None
    path.write_text("x = 1")
    assert read_commit(path) == run_git("rev-parse", "HEAD") + "-dirty"


def test_composing_a_config_imports_no_unselected_plugin(plugin):
    compose_config(Path(), "systems=cosine")
    assert str(plugin) not in {
        vars(module).get("__file__") for module in list(sys.modules.values())
    }


@pytest.mark.slow
def test_torch_example_matches_its_module(tmp_path, synthetic_speech):
    torch = pytest.importorskip("torch")
    module = resolve_reference(f"{PROJECT_ROOT}/local/system/torch_module.py:XVector", "class")()
    torch.save(module.state_dict(), tmp_path / "best.pt")
    checkpoint = f"system.torch_module.checkpoint={tmp_path}/best.pt"
    config = compose_config(tmp_path, "systems=torch_module", checkpoint)
    thread_count = torch.get_num_threads()
    speech = config.systems["torch_module"].front_end.extract_speech(synthetic_speech, 16_000)
    torch.set_num_threads(thread_count)
    expected = module(torch.tensor(synthetic_speech, dtype=torch.float32)[None])[0].detach()
    np.testing.assert_allclose(speech.embedding, expected, atol=1e-4)
