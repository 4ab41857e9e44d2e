"""The parts of a corpus that an experiment's systems read. No other part is required or opened."""

import pandas as pd

from sre.data.corpus import TRAINING_LISTS, CorpusRequirements
from sre.data.protocol import COHORT_LISTS
from sre.data.sampling import shuffle_by_hash
from sre.errors import InputError, format_examples
from sre.io.paths import expand_user
from sre.io.tables.reader import read_ids
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.pipeline.definition.systems import select_norms

ADAPTATION_LISTS = {"corpus": "adaptation"}  # `development` is not a list; any other is a file
LABELLED_LISTS = ["ubm", "subspace", "cohort"]


def get_corpus_requirements(experiment: ExperimentConfig) -> CorpusRequirements:
    specs = experiment.trainable_systems
    # Norms are dropped for lack of a cohort only if the raw scores are requested too.
    requires_cohort = any(
        spec.cohort_source != "optional"
        or "none" not in _get_system_norms(experiment, name)
        or any(trainer.uses_cohort for trainer in spec.trainers)
        for name, spec in specs.items()
    )
    reads_cohort = bool(_get_all_required_lists(experiment) & {"cohort", "subspace"})
    needs_training = any(spec.needs_training for spec in specs.values())
    return CorpusRequirements(
        audio=any(spec.reads_audio for spec in specs.values()),
        training=needs_training or (requires_cohort and reads_cohort),
        cohort=all(spec.cohort_source != "model" for spec in specs.values()),
    )


def get_required_lists(experiment: ExperimentConfig, system: str) -> set[str]:
    """Return the names of the training lists that a trainable system reads."""
    spec = experiment.trainable_systems[system]
    names = set(LABELLED_LISTS) if spec.ubm else set()
    for trainer in spec.trainers:
        if not trainer.adaptation_list:
            names.add("subspace")
        name = trainer.adaptation_list or trainer.unlabelled_list
        if name and name != "development":
            names.add(ADAPTATION_LISTS.get(name, name))
    trains_on_cohort = any(trainer.uses_cohort for trainer in spec.trainers)
    if spec.cohort_source != "model" and (
        trains_on_cohort or needs_cohort_scores(experiment, system)
    ):
        names.add(COHORT_LISTS.get(spec.cohort.list, spec.cohort.list))
    return names


def needs_cohort_scores(experiment: ExperimentConfig, system: str) -> bool:
    return any(experiment.norms[norm].blocks for norm in _get_system_norms(experiment, system))


def _get_system_norms(experiment: ExperimentConfig, system: str) -> list[str]:
    return select_norms(system, experiment.systems, experiment.norms)


def _get_all_required_lists(experiment: ExperimentConfig) -> set[str]:
    systems = experiment.trainable_systems
    return {name for system in systems for name in get_required_lists(experiment, system)}


def build_training_lists(
    experiment: ExperimentConfig, table: pd.DataFrame, usable: pd.Series
) -> pd.DataFrame:
    """Return a membership flag for each recording of `table` and each list. Unread lists are empty.

    `training_share` is a fraction of the speakers of the `usable` recordings.
    """
    settings = experiment.settings
    required = _get_all_required_lists(experiment)
    lists = table[TRAINING_LISTS].astype(bool)
    if settings.training_share < 1:
        is_training = usable & lists[LABELLED_LISTS].any(axis=1)
        speakers = table.loc[is_training, ["speaker"]].drop_duplicates()
        speaker_count = max(2, round(settings.training_share * len(speakers)))
        excluded = shuffle_by_hash(speakers, "speaker", settings.seed)["speaker"][speaker_count:]
        lists.loc[table["speaker"].isin(excluded), LABELLED_LISTS] = False
    for name in set(TRAINING_LISTS) - required:
        lists[name] = False
    for path in sorted(required - set(TRAINING_LISTS)):
        if expand_user(path).is_dir():
            raise InputError(
                f"{path} is a directory, but must be a file of the corpus's ids. Give training "
                "audio as corpus.train, and unlabelled audio as corpus.adapt."
            )
        ids = set(read_ids(expand_user(path)))
        if unknown_ids := sorted(ids - set(table.index)):
            raise InputError(
                f"{path}: the corpus has no recording {format_examples(unknown_ids)}. List one "
                "recording id on each line."
            )
        lists[path] = table.index.isin(ids)
    return lists
