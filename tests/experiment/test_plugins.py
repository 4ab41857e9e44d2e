"""A plug-in front end, norm and system, in an experiment and in an exported model."""

import json

import numpy as np
import pytest

import sre
from sre.cli import main
from tests.experiment.conftest import assert_same_scores, read_experiment_scores

FILES = {
    "features/bands.yaml": "class: bands.py:Bands\nsample_rate: 8000\nhigh_hz: 3800\ncount: 16\n"
    "normalise: none\n",
    "features/bands.py": """
import numpy as np
from sre.frontend.base import FrontEnd
class Bands(FrontEnd):
    count: int
    def frames(self, samples):
        windows = np.lib.stride_tricks.sliding_window_view(samples, 256)[:: self.shift]
        powers = np.abs(np.fft.rfft(windows * np.hanning(256))[:, 1:]) ** 2
        return np.log(powers.reshape(len(powers), self.count, -1).sum(axis=2) + 1e-9)
""",
    "normalisation/centred.yaml": "class: centred.py:Centred\ngain: 2\n",
    "normalisation/centred.py": """
from sre.scores.norms import Norm
class Centred(Norm):
    blocks = ("z",)
    gain: float
    def apply(self, scores, of_models, of_tests):
        return self.gain * (scores - of_models[:, 0])
""",
    "system/bands_only.yaml": "class: bands_only.py:NoUbm\nscoring: plda\n",
    "system/bands_only.py": """
import numpy as np
from sre.systems.vectors import VectorSystem
def compute_correlations(background, batch):
    pairs = np.triu_indices(16, 1)
    return np.stack([np.corrcoef(frames.T)[pairs][::5] for frames in batch.frames()])
class NoUbm(VectorSystem):
    uses_ubm = False
    embed = compute_correlations
""",
}


@pytest.fixture
def config_option(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mine" / name).write_text(text)
    return f"--config-dir={tmp_path}/mine"


@pytest.mark.parametrize("system", ["linear", "bands_only"])
def test_plugins_run_export_and_verify(runner, config_option, tmp_path, capsys, system):
    settings = config_option, f"systems={system}", "features=bands", "norms=[none,z,centred]"
    directory = runner.run(*settings)
    model = str(tmp_path / "model")
    assert ("ubm" in runner.get_computed_stages()) == (system == "linear")
    assert sre.read_results(directory)["eer"].mean() < 0.45
    raw, z, centred = (
        np.array(
            [
                v
                for k, v in read_experiment_scores(directory).items()
                if k[1:3] == (f"{system}.{norm}", "eval000-0")
            ]
        )
        for norm in ("none", "z", "centred")
    )
    slope, offset = np.polyfit(raw, z, 1)
    np.testing.assert_allclose(centred, 2 * (raw + offset / slope), atol=1e-3)

    assert (
        main(["export", str(directory), model, "--system", system, "--norm=centred", config_option])
        == 0
    )
    message = capsys.readouterr().err
    assert "not calibrated" not in message
    assert ("holds the frame features" in message) == (system == "bands_only")
    verify = [
        "verify",
        model,
        "--enrol",
        str(runner.get_audio_path("eval000-0")),
        "--test",
        str(runner.get_audio_path("eval000-2")),
    ]
    assert main(verify) == 1
    assert "never runs outside code" in capsys.readouterr().err
    assert main([*verify, config_option, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["score"] == pytest.approx(centred[0], abs=1e-3)
    model_directory = runner.run(
        config_option, f"model={model}", f"systems={system}", "norms=[none,z,centred]"
    )
    assert_same_scores(read_experiment_scores(model_directory), read_experiment_scores(directory))


def test_plugin_settings_are_validated_and_invalidate_cache(runner, config_option):
    assert "features.count" in runner.run_expecting_error(
        config_option, "features=bands", "features.cuont=8"
    )
    before = read_experiment_scores(runner.run(config_option, "norms=centred"))
    after = read_experiment_scores(
        runner.run(config_option, "norms=centred", "normalisation.centred.gain=4")
    )
    assert runner.get_computed_stages() == {"normalise", "evaluate"}
    assert after == pytest.approx({key: 2 * score for key, score in before.items()})
