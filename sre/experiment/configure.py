"""From overrides to a validated ExperimentConfig, with the sizes of its corpus's scale."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import pandas as pd

from sre.config.compose import compose_config, expand_overrides
from sre.config.overrides import ConfigOverride
from sre.config.search_path import ConfigSearchPath
from sre.data.corpus import Corpus
from sre.data.validation import validate_corpus
from sre.experiment.pretrained import PretrainedExperiment
from sre.io.lists.trial_lists import collect_evaluated_ids
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.definition.requirements import get_corpus_requirements
from sre.pipeline.definition.systems import build_front_ends, build_system
from sre.pipeline.stages.prepare import mask_same_speakers, read_corpus

# Approximately the training data of the papers.
FULL_SCALE_MIN_SPEAKERS = 200
FULL_SCALE_MIN_RECORDINGS = 2000

# Each command creates one search path, so the runs of a sweep share a corpus and later commands
# read it again. The inner key is the call of prepare().
_corpora: WeakKeyDictionary[ConfigSearchPath, dict[str, Corpus]] = WeakKeyDictionary()


def compose_experiment(
    overrides: Sequence[ConfigOverride], search_path: ConfigSearchPath
) -> ExperimentConfig:
    """Return the experiment for the command line's `overrides` and the files of `search_path`.

    Every key and value is validated here, before any stage runs.
    """
    composed = compose_config(overrides, search_path)
    build_front_ends(composed.settings.features)
    experiment_class = PretrainedExperiment if composed.settings.model else ExperimentConfig
    experiment = experiment_class.from_composed(composed)
    for name in expand_overrides(overrides).get("system", {}):
        build_system(name, composed.resolved)  # validated even if it is not selected
    experiment.load_corpus_function()
    return experiment


def compose_scaled_config(
    overrides: Sequence[ConfigOverride], search_path: ConfigSearchPath
) -> ExperimentConfig:
    """Return the experiment's config, with `corpus.scale=auto` resolved to `small` or `full`.

    The whole corpus is counted, so that all runs of a `training_share` sweep have the same sizes.
    The config holds the corpus, so that stage 0 does not call prepare() again.
    """
    experiment = compose_experiment(overrides, search_path)
    if experiment.settings.corpus.scale != "auto" or not experiment.scale_overrides:
        return experiment
    corpora = _corpora.setdefault(search_path, {})
    if (call := _describe_prepare_call(experiment)) not in corpora:
        corpora[call] = read_corpus(experiment)
    speakers = _list_training_speakers(corpora[call], experiment.settings.corpus.name)
    if speakers.nunique() >= FULL_SCALE_MIN_SPEAKERS and len(speakers) >= FULL_SCALE_MIN_RECORDINGS:
        full_scale = ConfigOverride.from_value("corpus.scale", "full")
        experiment = compose_experiment([*overrides, full_scale], search_path)
    elif 0 < speakers.nunique() < (experiment.scale_overrides.get("speaker_rank") or 0):
        # The rank is the recipe's default, not the user's. null derives it from the speaker count.
        automatic_rank = ConfigOverride.from_value("speaker_rank", None)
        experiment = replace(
            compose_experiment([*overrides, automatic_rank], search_path),
            scale_overrides=experiment.scale_overrides | {"speaker_rank": "null"},
        )
    return replace(
        experiment, overrides=overrides, corpus=corpora.get(_describe_prepare_call(experiment))
    )


def _describe_prepare_call(experiment: ExperimentConfig) -> str:
    options = experiment.settings.corpus
    return repr((options.prepare, options.model_extra, get_corpus_requirements(experiment)))


def _list_training_speakers(corpus: Corpus, name: str) -> pd.Series:
    """Return the speaker of each subspace recording, without the evaluation speakers."""
    table, enrolments, trials = validate_corpus(corpus, name)
    is_evaluated = mask_same_speakers(collect_evaluated_ids(enrolments, trials), table)
    return table.loc[table["subspace"].astype(bool) & ~is_evaluated, "speaker"]
