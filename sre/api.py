"""Convenience functions: running recipes from Python, and training on arrays in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sre.augmentation.condition import Condition
from sre.augmentation.transforms import Degradation
from sre.config.choices import load_choice
from sre.config.overrides import ConfigOverride
from sre.config.schema import UbmOptions
from sre.config.search_path import ConfigSearchPath
from sre.config.validation import validate_options
from sre.engine.threads import open_threads
from sre.errors import InputError
from sre.experiment.configure import compose_scaled_config
from sre.experiment.run import run_experiment
from sre.frontend.base import FrontEnd
from sre.io.audio.reader import to_float_samples
from sre.models import ubm
from sre.models.eigenchannels import Eigenchannels, train_channels
from sre.models.gmm import Gmm
from sre.models.jfa import Jfa
from sre.models.jfa_training import initialise_model, train_decoupled
from sre.models.runner import Runner
from sre.models.statistics import BATCH_RECORDINGS, Speakers, Statistics, batch_groups
from sre.models.subspace import Subspace
from sre.pipeline.definition.experiment import check_overrides
from sre.pipeline.definition.systems import build_front_ends
from sre.pipeline.run import Invocation
from sre.utils.arrays import Array, iter_slices
from sre.utils.logging import start_logging


def run(settings: dict[str, Any] | None = None, /, **more: Any) -> Path:
    """Run one experiment, as `sre run key=value …` would, and return its directory.

    `settings` and `more` hold the keys of docs/configuration.md; use `settings` for dotted keys. A
    value is a number, a string, a path, a NumPy array, or a list, tuple or dict of these:

        sre.run({"ubm.size": 32}, systems=("cosine",), cohort={"list": Path("ids.txt")})
    """
    start_logging()
    overrides = [
        ConfigOverride.from_value(key, value) for key, value in ((settings or {}) | more).items()
    ]
    invocation = Invocation(arguments=tuple(map(str, overrides)))
    experiment = compose_scaled_config(overrides, ConfigSearchPath())
    check_overrides(overrides, [experiment])
    directory = run_experiment(experiment, invocation).directory
    assert directory
    return directory


def front_end(name: str = "lfcc", **changes: Any) -> FrontEnd:
    """Return the front end `name` of conf/features, or of a YAML file, with `changes` applied.

    If the file takes its VAD from the corpus, `detector` defaults to `percentile`.
    """
    values = load_choice(ConfigSearchPath(), "features", name)
    if values.get("detector", "").startswith("$"):
        values["detector"] = "percentile"
    return build_front_ends(values | changes)[0]


def degrade(samples: Array, rate: int, seed: int = 0, **condition: Any) -> Array:
    """Return mono `samples` (N,) at `rate` Hz, degraded by `condition`.

    The keys are those of docs/conditions.md. Babble and audio directories need an experiment:

        sre.degrade(samples, 16000, snr=10, noise="pink", codec="opus@8")
    """
    validated = validate_options(Condition, condition, "condition")
    if validated.noise not in (None, "white", "pink") or isinstance(validated.room, Path):
        raise InputError(
            "Babble, and noise or room directories, need an experiment. Set noise to white or "
            "pink, and room to an RT60 in seconds."
        )
    rng = np.random.default_rng(seed)
    return Degradation(condition=validated)(to_float_samples(samples, "The audio"), rate, rng)


def train_ubm(features: Sequence[Array], size: int, seed: int = 0, **changes: Any) -> Gmm:
    """Train a UBM of `size` Gaussians on `features`, one array (T, F) for each recording.

    `seed` fixes the random choices, and `changes` replace keys of conf/ubm/standard.yaml.
    """
    options = validate_options(
        UbmOptions, load_choice(ConfigSearchPath(), "ubm", "standard") | changes | {"size": size}
    )
    batches = [
        partial(_select_strided_frames, features[span]) for span in iter_slices(len(features), 16)
    ]
    shape = (size, features[0].shape[1])
    frame_count = sum(map(len, features))
    with open_runner() as runner:
        schedule = options.model_dump(exclude={"size"})
        return ubm.train_ubm(batches, shape, frame_count, **schedule, seed=seed, runner=runner)


def statistics(gmm: Gmm, features: Sequence[Array]) -> Statistics:
    """Return the Baum-Welch statistics on `gmm` of `features`, one array (T, F) a recording."""
    with open_runner() as runner:
        return Statistics.stack(list(runner.map(gmm.statistics, features)))


def train_eigenchannels(
    statistics: Statistics,
    speakers: Sequence[Any],
    rank: int,
    relevance: float = 14,
    iterations: int = 20,
    seed: int = 0,
) -> Eigenchannels:
    """Train U of `rank` channel factors by Matrouf's Algorithm 1.

    `statistics` come from `sre.statistics`, and `speakers` holds each recording's label.
    `relevance` is τ, and `seed` fixes the initialisation.
    """
    start = Subspace.from_seed(statistics.shape, rank, seed, statistics.first.dtype.type)
    with open_runner() as runner:
        channels = train_channels(
            build_speaker_batches(statistics, speakers), start, relevance, iterations, runner
        )
    return Eigenchannels(channels, relevance)


def train_jfa(
    statistics: Statistics,
    speakers: Sequence[Any],
    rank: int,
    speaker_rank: int,
    relevance: float = 14,
    iterations: int = 10,
    seed: int = 0,
) -> Jfa:
    """Train Kenny's model, with `rank` channel and `speaker_rank` speaker factors, decoupled.

    The other arguments are those of `train_eigenchannels`.
    """
    dtype = statistics.first.dtype.type
    start = initialise_model(statistics.shape, (rank, speaker_rank), relevance**-0.5, seed, dtype)
    with open_runner() as runner:
        return train_decoupled(
            build_speaker_batches(statistics, speakers), start, relevance, iterations, runner
        )


def build_speaker_batches(statistics: Statistics, speakers: Sequence[Any]) -> list[Speakers]:
    """Return `statistics` grouped by speaker label, in batches for the `sre.models` trainers."""
    if len(speakers) != len(statistics):
        raise ValueError(
            f"speakers has {len(speakers)} labels, but statistics has {len(statistics)} recordings."
        )
    codes = np.unique(speakers, return_inverse=True)[1]
    groups = np.split(np.argsort(codes, stable=True), np.cumsum(np.bincount(codes))[:-1])
    return [
        Speakers(statistics[np.concatenate(batch)], [len(rows) for rows in batch])
        for batch in batch_groups(groups, BATCH_RECORDINGS)
    ]


@contextmanager
def open_runner(jobs: int | None = None) -> Iterator[Runner]:
    """Yield a runner for the `sre.models` trainers with `jobs` threads; by default one a core."""
    with open_threads(jobs) as mapper:
        yield Runner(mapper)


def _select_strided_frames(features: Sequence[Array], stride: int) -> list[Array]:
    return [frames[::stride] for frames in features]
