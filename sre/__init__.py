"""Speaker verification. docs/api.md describes these names."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sre.api import (
        degrade,
        front_end,
        run,
        statistics,
        train_eigenchannels,
        train_jfa,
        train_ubm,
    )
    from sre.data.corpus import Corpus
    from sre.errors import InputError
    from sre.evaluation.calibrate import calibrate
    from sre.experiment.compare import compare
    from sre.experiment.diagnose import diagnose
    from sre.experiment.export import export
    from sre.experiment.result import open
    from sre.experiment.storage.directory import read_results
    from sre.frontend.embedding import EmbeddingExtractor
    from sre.inference.identification import enrol, identify, score
    from sre.inference.verifier import Verifier
    from sre.io.audio.source import Source
    from sre.scores.metrics import Cost, Detection
    from sre.systems.embedding_transforms import EmbeddingTransform

# onnxruntime reads this on import. Set here, it precedes any import by a plug-in or a worker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Imported on first use, so that a command loads only the libraries that it needs.
_EXPORTS_BY_MODULE = {
    "api": [
        "degrade",
        "front_end",
        "run",
        "statistics",
        "train_eigenchannels",
        "train_jfa",
        "train_ubm",
    ],
    "data.corpus": ["Corpus"],
    "errors": ["InputError"],
    "evaluation.calibrate": ["calibrate"],
    "experiment.compare": ["compare"],
    "experiment.diagnose": ["diagnose"],
    "experiment.export": ["export"],
    "experiment.storage.directory": ["read_results"],
    "experiment.result": ["open"],
    "frontend.embedding": ["EmbeddingExtractor"],
    "inference.identification": ["enrol", "identify", "score"],
    "io.audio.source": ["Source"],
    "scores.metrics": ["Cost", "Detection"],
    "inference.verifier": ["Verifier"],
    "systems.embedding_transforms": ["EmbeddingTransform"],
}
__all__ = [name for names in _EXPORTS_BY_MODULE.values() for name in names if name != "open"]


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"sre.{module}"), name)
    raise AttributeError(f"module 'sre' has no attribute '{name}'")
